"""usage: PYTHONPATH=tests python -m generated_objects [-n PROGRAMS] [--seed SEED] [--reduce] [TOPIC | FILE ...]"""

import argparse
import collections
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from generated_objects.reducing import reduce
from generated_objects.running import SHARES, Case, Child, case_of, topic_of

parser = argparse.ArgumentParser(description="Compare generated programs with plain Python.")
parser.add_argument("topics", nargs="*", help=f"some of {', '.join(SHARES)}; or files that --save has written")
parser.add_argument("-n", "--programs", type=int, default=100)
parser.add_argument("--seed", type=int, default=0, help="the number of the first program")
parser.add_argument("-j", "--jobs", type=int, default=1)
parser.add_argument("--reduce", action="store_true", help="make each failing program small")
parser.add_argument("--save", type=Path, metavar="FOLDER", help="write the failing programs there, and not out")
parser.add_argument("--stop", type=int, default=5, metavar="FAULTS", help="stop after so many")
parser.add_argument("--fallbacks", action="store_true", help="list the commonest")
options = parser.parse_args()

files = [Path(name) for name in options.topics if name not in SHARES]
seeds = iter(range(len(files)) if files else range(options.seed, options.seed + options.programs))
outcomes, seconds, faults, printing = collections.defaultdict(list), collections.Counter(), [], threading.Lock()


def report(name, case, outcome, child):
    if options.reduce:
        source = reduce(case.source, lambda smaller: child.check(case._replace(source=smaller)).fault == outcome.fault)
        outcome = child.check(case := case._replace(source=source))
    with printing:
        print(f"\n=== {name}: {outcome.fault}\n{outcome.details}", flush=True)
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            (options.save / f"{name}.py").write_text(case.text())
        else:
            print(case.text(), flush=True)


def work(_):
    with Child() as child:
        for seed in seeds:
            if len(faults) >= options.stop:
                break
            topic = "files" if files else topic_of(seed, options.topics)
            case = Case.from_text(files[seed].read_text()) if files else case_of(topic, seed)
            outcomes[topic].append(outcome := child.check(case))
            seconds[name := files[seed].stem if files else f"{topic}-{seed}"] = outcome.seconds
            if outcome.fault:
                faults.append(name)
                report(name, case, outcome, child)


with ThreadPoolExecutor(options.jobs) as pool:
    list(pool.map(work, range(options.jobs)))

COLUMNS = {
    "agree": lambda x: not x.fault,
    "native": lambda x: x.is_native,
    "no fallback": lambda x: x.is_native and not x.fallbacks,
    "side exit": lambda x: x.has_exited,
    "raise": lambda x: x.has_raised,
}
everything = [outcome for found in outcomes.values() for outcome in found]
print(f"\n{'':10}{'programs':>9}{''.join(f'{title:>13}' for title in COLUMNS)}  CPU seconds each")
for topic, found in [*sorted(outcomes.items()), ("all", everything)]:
    shares = "".join(f"{sum(map(test, found)) / len(found):13.1%}" for test in COLUMNS.values())
    print(f"{topic:10}{len(found):9}{shares}{sum(x.seconds for x in found) / len(found):8.2f}")
print("slowest:", ", ".join(f"{name} ({time:.1f} s)" for name, time in seconds.most_common(4)))
if options.fallbacks:
    for reason, count in collections.Counter(why for x in everything for why in x.fallbacks).most_common(25):
        print(f"{count:6} {reason:.150}")
sys.exit(f"differed from plain Python: {' '.join(faults)}" if faults else 0)
