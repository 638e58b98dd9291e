from slotwise.cli.main import main

main()
