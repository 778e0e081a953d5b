from keras_osr_cli import main

main(prog_name="keras-osr")
