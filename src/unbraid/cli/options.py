"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[list[Path], Argument(metavar="DATA...", help="Logs, joined in order.")]
Out = Annotated[Path, Option(metavar="RUN", help="The folder to write the run to.")]
StyleCount = Annotated[int | None, Option(help="How many styles. By default it is found.")]
StylesBy = Annotated[
    str | None,
    Option(metavar="COLUMN|F.csv", help="Your own labels as the styles; the rest are placed."),
]
Group = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Names the player or operator, whose episodes share a style."),
]
Method = Annotated[
    str | None,
    Option(help="em (the default), switching, vq, hard-em, infogail, kmeans, or an installed one."),
]
Seed = Annotated[int | None, Option(help="0 by default.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a run that is in the folder.")]
Config = Annotated[Path | None, Option(metavar="F.toml", help="A file of settings.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="NAME=ROLE",
        help="A column's role; * matches any text; may be repeated. Roles: episode, step, "
        "observation, category, image, action, discrete-action, continuous-action, mask, reward, "
        "terminal, timeout, done, metadata, ignore.",
    ),
]
Names = Annotated[
    list[str] | None,
    Option(
        metavar="ARRAY=A,B,...",
        help="Names an array's columns, as in observations=x,y or actions=steer; may be repeated.",
    ),
]
ActionKind = Annotated[
    str | None,
    Option(help="continuous, discrete, multi-discrete or hybrid."),
]
EpisodeLength = Annotated[int | None, Option(help="Cut recordings into pieces this long.")]
History = Annotated[int | None, Option(help="Policies see this many last observations.")]
Scores = Annotated[
    Path | None,
    Option(metavar="F.csv", help="A table of episode_id and score."),
]
MissingAction = Annotated[
    str | None,
    Option(metavar="ID", help="What marks an unrecorded action."),
]
Decimal = Annotated[str | None, Option(metavar="MARK", help="A table's decimal mark.")]
Pairing = Annotated[
    str | None,
    Option(help="In a .demo, which record has an observation's action: next, same or mlagents."),
]
NoAngles = Annotated[
    bool, Option("--no-angles", help="Take columns that wrap as plain numbers, not as angles.")
]
Seeds = Annotated[
    str | None, Option(metavar="0,1,2", help="A run for each, in RUN/seed-0 and so on.")
]
Log = Annotated[
    list[str] | None,
    Option(metavar="WHERE", help="tensorboard or wandb: follow the metrics there too."),
]
Env = Annotated[str | None, Option(metavar="ID", help="A Gymnasium id, or module:Id, to play in.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
OwnData = Annotated[
    list[Path] | None,
    Option("--data", metavar="DATA", help="The run's own logs, if they moved; may be repeated."),
]
Labels = Annotated[
    str | None, Option(metavar="COLUMN", help="Metadata to compare the styles with: ARI and NMI.")
]
Style = Annotated[str, Option(metavar="K|best", help="A style's number or name, or best.")]
Episodes = Annotated[int, Option(min=1, max=1_000_000, help="For each policy.")]
Sample = Annotated[bool, Option("--sample", help="Draw actions; greedy by default.")]
Parallel = Annotated[
    int | None, Option(min=1, max=1024, help="Copies of the environment; 16 by default.")
]
Resume = Annotated[bool, Option("--resume", help="Go on from the folder's checkpoint, if any.")]
Memory = Annotated[
    str | None, Option(metavar="SIZE", help="Such as 1GB. Past it, the logs stream from disk.")
]
Coordinator = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Of process 0, where several share the job.")
]
ProcessCount = Annotated[int | None, Option(min=1, max=2**16, help="How many share the job.")]
ProcessId = Annotated[int | None, Option(min=0, help="This one's number, from 0.")]
