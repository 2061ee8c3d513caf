from netsharp.api.models import load as load
