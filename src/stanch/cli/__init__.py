"""The `stanch` command. Each subcommand's module is imported only when it is used."""
