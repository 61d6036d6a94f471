"""What every command shares: options grouped in --help, and a command line that wins over edge.toml."""

from typing import Any

from typer.core import TyperCommand

from edge.cli.defaults import overruled_by


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Groups the options in plain text. Typer's own panels need Rich, which is slow to import."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            is_argument = parameter.param_type_name == "argument"
            heading = "Arguments" if is_argument else getattr(parameter, "rich_help_panel", None) or "Options"
            if record := parameter.get_help_record(ctx):
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)

    def invoke(self, ctx: Any) -> Any:
        """Drops each value from edge.toml that cannot go with an option on the command line."""
        typed = [name for name in ctx.params if is_typed(ctx, name)]
        overruled = overruled_by(self.name or "", typed)
        for parameter in self.params:
            if parameter.name in overruled and parameter.name not in typed:
                ctx.params[parameter.name] = parameter.default
        return super().invoke(ctx)


def is_typed(context: Any, parameter: str) -> bool:
    """Whether the value came from the command line, and not from edge.toml or a default."""
    return context.get_parameter_source(parameter).name == "COMMANDLINE"
