from ncray.cli import main

main()
