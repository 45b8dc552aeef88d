"""What all tables share. Times are epoch seconds."""

from typing import Annotated, Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, Integer, MetaData, Text
from sqlalchemy.orm import DeclarativeBase, mapped_column

# SQLite numbers rows by itself only for a plain INTEGER key, which is 64 bits wide there anyway.
WIDE = BigInteger().with_variant(Integer, "sqlite")
Id = Annotated[int, mapped_column(WIDE, primary_key=True)]

# For rows whose id is in links and file names: SQLite would otherwise reuse the id of a deleted one.
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: WIDE,
        float: Double,
        str: Text,
        dict[str, Any]: JSON,
        dict[str, str]: JSON,
        dict[str, float]: JSON,
        list[Any]: JSON,
        list[str]: JSON,
        list[int]: JSON,
    }
