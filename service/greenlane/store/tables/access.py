"""How people and their scripts prove who they are."""

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from greenlane.store.tables.base import NEVER_REUSE_IDS, Base, Id


class Credential(Base):
    """A browser's session or an API token. It names a person; what they may do is asked of the forge."""

    __tablename__ = "credentials"
    __table_args__ = (Index(None, "forge", "login"), NEVER_REUSE_IDS)

    id: Mapped[Id]
    kind: Mapped[str]
    """`session` or `token`."""
    secret_hash: Mapped[str] = mapped_column(unique=True)
    forge: Mapped[str]
    login: Mapped[str]
    name: Mapped[str]
    read_only: Mapped[bool]
    created_at: Mapped[float]
    expires_at: Mapped[float] = mapped_column(index=True)
