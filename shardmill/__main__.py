from shardmill.cli.main import main

main()
