"""`greenlane schema`: prints the JSON Schema of the pipeline file."""

import json

from greenlane.core.pipeline import json_schema


def schema() -> None:
    """Print the JSON Schema of .greenlane.yml, for editors."""
    print(json.dumps(json_schema(), indent=2))
