"""Moving the tensor cores' tiles of 8 x 8 halves. Their products are in mma.py and wmma.py."""

from __future__ import annotations

from ..table import Family, Form

_TILES = "sync aligned m8n8 x{} [trans] [space=shared|shared::cta] b16"

FAMILY = Family(
    "matrix.h",
    [
        *(
            Form(
                f"ldmatrix {_TILES.format(count)}",
                f"=d:b32*{count} p:[space]",
                f"ldmatrix<{count}, $trans>($p)",
                interacts=True,
            )
            for count in (1, 2, 4)
        ),
        *(
            Form(
                f"stmatrix {_TILES.format(count)}",
                f"p:[space] a:b32*{count}",
                f"stmatrix<{count}, $trans>($p, $a);",
                interacts=True,
            )
            for count in (1, 2, 4)
        ),
        Form(
            "movmatrix sync aligned m8n8 trans b16", "=d:b32 a:b32", "movmatrix($a)", interacts=True
        ),
    ],
)
