from lameduck.cli import main

main()
