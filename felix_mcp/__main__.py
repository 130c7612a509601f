from felix_mcp.cli import main

main()
