from gangyard_cli.main import main

main()
