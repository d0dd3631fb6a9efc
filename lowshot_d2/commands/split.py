"""``lowshot split``: cut a fully boxed set down to a few boxes and a pool."""

from argparse import Namespace

from ..data import load_boxes
from ..data.split import lowshot_classes, sample, split_shots, write_split
from ..engine.training_data import checked


def run(args: Namespace) -> None:
    data = checked(load_boxes(args.data, args.images))
    count = int(args.lowshot) if args.lowshot.isdecimal() else 0
    names = [] if count else list(filter(None, args.lowshot.split(",")))
    if lowshot := lowshot_classes(data.classes, names, count, args.seed):
        print("Lowshot classes:", ", ".join(lowshot))
    boxed, pool = split_shots(data, args.shots, args.seed, lowshot)
    pool = pool.with_records(sample(pool.records, args.max_pool, args.seed))
    write_split(args.out, boxed, pool, args.counts)
    print(
        f"{len(boxed.records):,} images in {args.out / 'boxes.json'}; "
        f"the other {len(pool.records):,} in tags.csv and unlabeled.txt beside it"
    )
