from agents_run.cli import main

main(prog_name="agents-run")
