from fastrec._cli import main

main()
