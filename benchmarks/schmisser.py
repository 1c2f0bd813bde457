"""The 132 cells of Schmisser (2012), and her two figures.

    python -m benchmarks.schmisser [--quick] [--replications LONG MIDDLE SHORT] [--figures DIR]

Her risk is the squared error of σ², summed over the block means that fall in [-1, 1] and divided by
the number of blocks. `BlockMeans` is told the noise level, as in the paper. The default is told
nothing but the step.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxdiff as jd

# Each law, with the paper's v² / τ².
NOISES = {
    "gaussian": (jd.Gaussian(sd=1.0), 2.0),
    "uniform": (jd.Uniform(sd=3**-0.5), 3.0),
    "laplace": (jd.Laplace(sd=2**0.5), 2.5),
}
PUBLISHED_ERROR = 0.13  # relative; about what 50 replications of her estimator give
CELL = ["model", "block_length", "blocks", "noise"]


class PaperModel(jd.Diffusion):
    """The paper's models 1 to 4, as one class so that they share compiled programs."""

    number: float = jd.constant()

    def drift(self, x):
        return -2 * x

    def volatility(self, x):
        choices = [1.0, jnp.sqrt((1 + x**2) / (2 + x**2)), (1 + x**2) ** -0.5, 1 + jnp.abs(x)]
        return jnp.select([self.number == k for k in (1, 2, 3, 4)], choices)


def noisy_series(model, block_length, blocks, key):
    """One path under each noise law, and its step."""
    size = round(1 / block_length)
    n, dt = (blocks + 2) * size, block_length / size
    path_key, *noise_keys = jax.random.split(key, 1 + len(NOISES))
    x = jd.simulate(model, n=n, dt=dt, key=path_key).x
    laws = zip(NOISES.items(), noise_keys, strict=True)
    return {name: np.asarray(x + law.sample(k, (n,))) for (name, (law, _)), k in laws}, dt


def block_means(y, dt, noise, **options):
    law, tail_ratio = NOISES[noise]
    method = jd.BlockMeans(round(dt**-0.5), tail_ratio=tail_ratio, **options.pop("method", {}))
    return jd.fit_nonparametric(y, dt=dt, noise=law, method=method, **options)


@jax.jit
def risks(model, means, paper, default):
    def risk(estimate):
        errors = (estimate - model.volatility_at(means) ** 2) ** 2
        return jnp.mean(jnp.where(jnp.abs(means) <= 1, errors, 0.0), axis=-1)

    each = risk(paper.spaces.variance(means))
    chosen, best = each[paper.spaces.chosen], each.min()
    # Noise puts some block means where the state never was; `model` has values there too.
    return chosen, chosen / best, risk(default.model.volatility_at(means) ** 2)


def run(published, replications):
    rows = []
    designs = published[CELL[:3]].drop_duplicates()
    for index, number, block_length, blocks in designs.itertuples():
        model = PaperModel(float(number))
        for r in range(replications[blocks]):
            key = jax.random.fold_in(jax.random.key(index), r)
            series, dt = noisy_series(model, block_length, blocks, key)
            for noise, y in series.items():
                paper = block_means(y, dt, noise, interval=(-1.0, 1.0))
                default = jd.fit_nonparametric(y, dt=dt)
                means = y.reshape(blocks + 2, -1).mean(axis=1)[:blocks]
                scores = np.array(risks(model, means, paper, default))
                rows.append((number, block_length, blocks, noise, *scores, not default.converged))
    runs = pd.DataFrame(rows, columns=[*CELL, "BlockMeans", "oracle", "default", "failures"])
    cells = runs.groupby(CELL).agg(
        BlockMeans=("BlockMeans", "mean"),
        default=("default", "mean"),
        default_se=("default", "sem"),
        oracle=("oracle", "mean"),
        failures=("failures", "sum"),
    )
    names = {"risk": "published", "oracle_ratio": "published_oracle"}
    return published.rename(columns=names).join(cells, on=CELL, how="inner")


def report(table):
    columns = ["published", "BlockMeans", "default", "default_se", "published_oracle", "oracle"]
    print(table[CELL + columns].to_string(index=False, float_format="{:.3g}".format))
    logs = np.log(table[["published", "BlockMeans", "default"]])
    print("\nGeometric-mean risk")
    for by in ("model", "blocks", "noise"):
        print(np.exp(logs.groupby(table[by]).mean()).to_string(float_format="{:.3g}".format))
    published, paper, default = np.exp(logs.mean())
    print(f"\nAll {len(table)} cells: published {published:.3g}")
    print(f"BlockMeans {paper:.3g}, {paper / published:.2f} of published")
    print(f"default {default:.3g}, {published / default:.1f} times lower than published")
    error = np.hypot(PUBLISHED_ERROR * table.published, table.default_se)
    excess = (table.default - table.published) / error
    print(f"The default's worst cell is {excess.max():+.1f} standard errors from published")
    print(f"Fits that did not converge: {table.failures.sum()}")


def draw(number, reach, blocks):
    """Figure 1 or 2 of the paper, with the default added."""
    model, x = PaperModel(float(number)), np.linspace(-reach, reach, 201)
    series, dt = noisy_series(model, 0.01, blocks, jax.random.key(number))
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), sharey=True, layout="constrained")
    for axis, (noise, y) in zip(axes, series.items(), strict=True):
        axis.plot(x, model.volatility_at(x) ** 2, "k", label="true σ²")
        for degree, style in ((1, "C1--"), (2, "C2:")):
            fit = block_means(y, dt, noise, interval=(-reach, reach), method={"degree": degree})
            axis.plot(x, fit.variance(x), style, label=f"BlockMeans, degree {degree}")
        fit = jd.fit_nonparametric(y, dt=dt, interval=(-reach, reach))
        axis.plot(x, fit.variance(x), "C0", label="default, with its 95% band")
        axis.fill_between(x, *fit.variance_band(x), color="C0", alpha=0.2, lw=0)
        axis.set(title=f"Model {number}, {noise} noise", xlabel="x")
    axes[0].legend(frameon=False, fontsize="small")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--quick", action="store_true", help="only the 12 cells of 1,000 blocks of 0.01"
    )
    parser.add_argument(
        "--replications",
        type=int,
        nargs=3,
        default=(10, 25, 50),
        metavar=("LONG", "MIDDLE", "SHORT"),
        help="for the cells of 10,000, 1,000 and 100 blocks",
    )
    parser.add_argument("--figures", type=Path, default=Path(), help="the folder to draw them in")
    options = parser.parse_args()

    published = pd.read_csv(Path(__file__).with_name("schmisser_published.csv"), comment="#")
    replications = dict(zip((10_000, 1_000, 100), options.replications, strict=True))
    if options.quick:
        published = published.query("blocks == 1000 and block_length == 0.01")
        replications[1_000] = 5
    report(run(published, replications))
    for number, reach in ((3, 1.0), (4, 2.0)):
        figure = draw(number, reach, published.blocks.max())
        figure.savefig(options.figures / f"schmisser-model-{number}.png", dpi=90)


if __name__ == "__main__":
    main()
