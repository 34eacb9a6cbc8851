from legate.cli import main

main()
