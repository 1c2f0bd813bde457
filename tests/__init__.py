"""The tests. As a package, they lend their reference solutions to the benchmarks."""
