"""Keep a leaking model in worker processes, and replace them before they outgrow a budget."""
