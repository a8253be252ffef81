from bash_agent.cli import main

main()
