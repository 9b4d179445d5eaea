from methods_jax.cli import main

main()
