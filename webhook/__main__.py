from webhook.commands.cli import main

main(prog_name="tierguard")
