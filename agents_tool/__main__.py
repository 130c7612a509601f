from agents_tool.cli import main

main(prog_name="agents-tool")
