from kunbatch.cli import main

main()
