def list_targets() -> None:
    """Show the built-in tasks and the tuned examples."""
    from rich.console import Console
    from rich.table import Column, Table

    import hca_envs
    from hca_rllib.experiment_files.experiment import describe_examples

    tasks = {task: hca_envs.describe(task) for task in hca_envs.TASKS}
    for heading, rows in (("Task", tasks), ("Tuned example", describe_examples())):
        table = Table(Column(heading, no_wrap=True), "", box=None, padding=(0, 2, 0, 0))
        for row in rows.items():
            table.add_row(*row)
        Console(markup=False).print(table, "")
