"""Large remits, trees, bundles and arguments beside the small case."""

from functools import partial
from hashlib import sha256

from benchmarks.timing import race, report, within
from benchmarks.workload import workload

POLICY = 'package kernos.policies.p{0}\n\ndeny contains {{"reason": "closed_{0}"}} if input.call.run_id == "run_x{0}"\n'
POLICIES = {f"p{n}.rego": POLICY.format(n) for n in range(500)}
MEBIBYTE = "lorem ipsum dolor sit amet, con " * 32768


def measure(work, title, **settings):
    (site, kernel), (big_site, big_kernel) = work.start(**settings), work.start(POLICIES, **settings)
    small = deep = site.token(**work.claims)
    for _ in range(20):
        deep = kernel.derive(deep)
    more = [f"http:host:*.h{n}.example" if n % 2 else f"fs:path:/srv/team{n}/*" for n in range(494)]
    wide = site.token(**work.claims | {"scopes": [*more, *work.claims["scopes"]]})

    for name in ("URL", "path"):
        call = work.calls[name]
        sides = {
            "small": work.deciding(kernel, site.token(**work.claims), call),
            "500 scopes": work.deciding(kernel, wide, call),
            "a tree 20 deep": work.deciding(kernel, deep, call),
            "500 policies": work.deciding(big_kernel, big_site.token(**work.claims), call),
        }
        report(f"{title}: {name}", took := race(sides, rounds=6))
        for large, target in (("500 scopes", 2), ("a tree 20 deep", 2), ("500 policies", 1.2)):
            within(large, took[large], took["small"], target)

    def with_body(n, body=MEBIBYTE):
        return "http.get", {**work.url(n)[1], "body": body}

    sides = {
        "hashing 1 MiB once": lambda _: partial(lambda raw: sha256(raw).digest(), MEBIBYTE.encode()),
        "a 1 MiB argument": work.deciding(kernel, small, with_body),
        "a 7 MiB argument": work.deciding(kernel, small, partial(with_body, body=MEBIBYTE * 7)),
    }
    report(f"{title}: an argument that no rule reads", took := race(sides, rounds=3, calls=20))
    within("1 MiB", took["a 1 MiB argument"], took["hashing 1 MiB once"], 5)


def main():
    for engine in ("wasm", "sidecar"):
        for reuse in (True, False):
            with workload() as work:
                measure(work, engine + ("" if reuse else ", no answer reused"), engine=engine, reuse_answers=reuse)
