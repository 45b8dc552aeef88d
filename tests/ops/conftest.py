from support.stores import ctx, postgres, url  # noqa: F401
