from aqstore.cli import main

main(prog_name="aqstore")
