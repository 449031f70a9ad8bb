from gpupack.cli import main

main()
