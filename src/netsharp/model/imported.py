"""What is particular to a model that came from a CNTK network, whose file says little about its data."""

NO_PHOTOS = (
    "a CNTK model doesn't say how its pixels were ordered and scaled, so it takes photos only after "
    "`netsharp import OLD -o NEW.netsharp --channels rgb|bgr|grey --scale X`"
)
