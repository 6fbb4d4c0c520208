"""The entry points of other people's projects that outside.py measures. They were chosen for variety, unmeasured.

Each is a function of the project, as its authors wrote it. Only the arguments are ours, sized so that plain Python
takes some tens of milliseconds. Python's and NumPy's global generators are seeded before they are made.
"""

import copy
import io
import math
import random
import string
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Project(NamedTuple):
    repository: str  # on github.com; the folder of its checkout has the last part as its name
    commit: str
    root: str = ""  # what goes on `sys.path`
    skipped: tuple[str, ...] = ()  # packages that are not needed, or whose `__init__` imports what is not


def once(function, *arguments):
    return function(*arguments)


class Entry(NamedTuple):
    project: Project
    module: str
    function: str
    make: Callable[[Any], tuple[Any, ...]]  # fresh arguments, given the module
    drive: Callable[..., Any] = once  # one run, given the function and those arguments

    @property
    def name(self):
        module = self.module.removesuffix(".run_benchmark").rpartition(".")[2]
        return f"{self.project.repository.partition('/')[2]}: {module}.{self.function}"


PYPERFORMANCE = Project(
    "python/pyperformance", "1d3e21798ebf2420b62c1eded4ce94453ba15151", "pyperformance/data-files/benchmarks"
)
ROBOTICS = Project("AtsushiSakai/PythonRobotics", "b38c510e083d69a5755d98d0680bd50f3d9a91fa")
ALGORITHMS = Project("TheAlgorithms/Python", "f5988cc09713315817df6a7e327e258013a94440")
FROM_SCRATCH = Project(
    "eriklindernoren/ML-From-Scratch",
    "a2806c6732eee8d27762edd6d864e0c179d8e9e8",
    skipped=(
        "progressbar",
        "sklearn",
        *(f"mlfromscratch.{x}_learning" for x in ("supervised", "unsupervised", "deep")),
    ),
)
NUMPY_ML = Project(
    "ddbourgin/numpy-ml", "b0359af5285fbf9699d64fd5ec059493228af03e", skipped=("numpy_ml", "numpy_ml.utils")
)
FILTERPY = Project("rlabbe/filterpy", "3b51149ebcff0401ff1e10bf08ffca7b6bbc4a33")
PYHPC = Project("dionhaefner/pyhpc-benchmarks", "d438ef8b76ecb51a019b105a6e06150e5a35c177", "benchmarks")
PYTUDES = Project("norvig/pytudes", "414fe258a4181c2a819959d9a29bfcbe4c4b19c7", "py")
MICROGRAD = Project("karpathy/micrograd", "c911406e5ace8742e5841a7e0df113ecb5d54685")
PICOGPT = Project("jaymody/picoGPT", "817292baea75f194fb0bb8ba2aa5f947af4e45ee")
NBODY = Project("pmocz/nbody-python", "980b2ab41e673b8a793751b32c85290f3c02f10e")
FINITE_VOLUME = Project("pmocz/finitevolume-python", "e55d71025371a80a13ccf10f36db133af9e3d77d")

normal, uniform = np.random.standard_normal, np.random.random


def each(function, calls):
    """Drives a small function, as its project does: from a loop that stays in Python."""
    return [function(*arguments) for arguments in calls]


def word(length):
    return "".join(random.choices(string.ascii_lowercase[:8], k=length))


def integers(count, most):
    return [random.randint(1, most) for _ in range(count)]


def blobs(count, width, classes):
    labels = np.arange(count) % classes
    return normal((count, width)) + 3 * normal((classes, width))[labels], labels


def stochastic(*shape):
    weights = uniform(shape) + 0.1
    return weights / weights.sum(axis=-1, keepdims=True)


def scene(m):
    made = m.Scene()
    made.addLight(m.Point(30, 30, 10))
    made.lookAt(m.Point(0, 3, 0))
    for i in range(5):
        made.addObject(m.Sphere(m.Point(i - 2, 2.5, -8), 0.6), m.SimpleSurface(baseColour=(i / 5, 1, 0.5)))
    made.addObject(m.Halfspace(m.Point(0, 0, 0), m.Vector.UP), m.CheckerboardSurface())
    return made, m.Canvas(24, 24)


def chaos(m):
    def spline(count, knots):
        return m.Spline(
            [m.GVector(1 + 2 * random.random(), 3 + 2 * random.random(), 0.0) for _ in range(count)], 3, knots
        )

    splines = [spline(7, [0, 0, 0, 1, 1, 1, 2, 2, 2]), spline(4, [0, 0, 0, 1, 1, 1]), spline(4, [0, 0, 0, 1, 1, 1])]
    return m.Chaosgame(splines, 0.25), 128, 128, 2000, None, 1234


def go(m):
    m.GAMES = 40
    return ()


def hexiom(m):
    return m.LEVELS[25][0].strip(), m.Done.FIRST_STRATEGY, m.DESCENDING, io.StringIO()


def relaxation(m):
    return 1.25, m.Array2D(50, 50, data=uniform((50, 50)).tolist()), 4, m.Array2D


def maze(m):
    walls = [(i, j) for i in range(37) for j in range(37) if {i, j} & {0, 36} or (i == 18 and j < 28)]
    xs, ys = ([float(x) for x in column] for column in zip(*walls))
    return m.AStarPlanner(xs, ys, 1.0, 0.9), 5.0, 5.0, 31.0, 8.0


def random_tree(m):
    obstacles = [(4, 5, 1), (3, 8, 2), (7, 5, 2), (10, 6, 2), (8, 10, 1), (12, 12, 1)]
    return m.RRT([0, 0], [6.0, 13.0], obstacles, [-2, 15], expand_dis=0.6, path_resolution=0.1, max_iter=2000), False


def course(m):
    xs, ys, yaws, curvatures, _ = m.cubic_spline_planner.calc_spline_course([0.0, 3.0, 6.0], [0.0, -1.0, 0.5], ds=0.1)
    return xs, ys, yaws, curvatures, m.calc_speed_profile(xs, ys, yaws, 2.5), [6.0, 0.5]


def clouds(m):
    points = 50 * uniform((2, 200)) - 25
    return points, np.array([[math.cos(0.1), -math.sin(0.1)], [math.sin(0.1), math.cos(0.1)]]) @ points + 0.5


def sightings(m):
    landmarks, truth = np.array([[10.0, -2.0], [15.0, 10.0], [3.0, 15.0], [-5.0, 12.0]]), np.zeros((3, 1))
    steps = []
    for _ in range(25):
        truth, seen, _, control = m.observation(truth, truth, m.calc_input(), landmarks)
        steps.append((control, seen))
    return (np.zeros((3, 1)), np.eye(3)), steps


def filtering(function, state, steps):
    """Drives a filter: each step takes the state that the one before it gave."""
    for step in steps:
        state = function(*state, *step)
    return state


def particles(m):
    seen = np.array([[10.0, 10.0, 0.0], [14.2, 10.0, 10.0], [15.0, 0.0, 15.0]])
    return ([(0.1 * normal((4, m.NP)), np.full((1, m.NP), 1 / m.NP), seen, m.calc_input()) for _ in range(8)],)


def roads(m):
    towns = [f"town {i}" for i in range(2500)]
    graph = {town: [[other, random.randint(1, 50)] for other in random.sample(towns, 5)] for town in towns}
    return graph, towns[0], "nowhere"


def dominant(size):
    return uniform((size, size)) + size * np.eye(size)


def bayes(m):
    model = m.NaiveBayes()
    model.fit(*blobs(200, 8, 3))
    return model, normal((200, 8))


def perceptron(m):
    samples, labels = blobs(200, 16, 4)
    return m.MultilayerPerceptron(16, n_iterations=60, learning_rate=0.001), samples / 4, np.eye(4)[labels]


def tracker(m):
    made = m.KalmanFilter(dim_x=4, dim_z=2)
    made.F, made.H = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    return made, normal((300, 2, 1)).cumsum(axis=0)


def unscented(m):
    from filterpy.kalman import MerweScaledSigmaPoints

    points = MerweScaledSigmaPoints(4, alpha=0.5, beta=2.0, kappa=-1)
    return m.UnscentedKalmanFilter(4, 2, 0.1, position, advance, points), normal((60, 2)).cumsum(axis=0)


def position(state):
    return state[:2]


def advance(state, dt):
    return state + dt * np.array([state[2], state[3], 0.0, 0.0])


def slope(x, y):
    return math.sin(x) - 0.5 * y


def ocean(size):
    return lambda m: __import__(m.__package__).generate_inputs(size)


def transformer(m, width=64):
    def linear(rows, columns):
        return {"w": normal((rows, columns)) / 8, "b": normal(columns) / 8}

    def norm():
        return {"g": np.ones(width), "b": np.zeros(width)}

    def block():
        mlp = {"c_fc": linear(width, 4 * width), "c_proj": linear(4 * width, width)}
        attention = {"c_attn": linear(width, 3 * width), "c_proj": linear(width, width)}
        return {"mlp": mlp, "attn": attention, "ln_1": norm(), "ln_2": norm()}

    return integers(48, 499), normal((500, width)), normal((64, width)), [block() for _ in range(6)], norm(), 4


def network(m):
    model = m.MLP(4, [12, 12, 1])
    return ([(model, uniform(4).tolist()) for _ in range(20)],)


SUDOKU = "1....7.9..3..2...8..96..5....53..9...1..8...26....4...3......1..4......7..7...3.."
FIBONACCI = "(begin (define fib (lambda (n) (if (< n 2) n (+ (fib (- n 1)) (fib (- n 2)))))) (fib 15))"


def timed(function, *arguments):
    """Drives a function whose result is the time that it took."""
    function(*arguments)


def benchmark(name, function, make, drive=once):
    return Entry(PYPERFORMANCE, f"bm_{name}.run_benchmark", function, make, drive)


# fmt: off
ENTRIES = [
    benchmark("nbody", "advance", lambda m: (0.01, 2500, *copy.deepcopy((m.SYSTEM, m.PAIRS)))),
    benchmark("fannkuch", "fannkuch", lambda m: (8,)),
    benchmark("float", "benchmark", lambda m: (20_000,)),
    benchmark("spectral_norm", "eval_AtA_times_u", lambda m: ([1.0] * 200,)),
    benchmark("raytrace", "Scene.render", scene),
    benchmark("richards", "Richards.run", lambda m: (m.Richards(), 1)),
    benchmark("chaos", "Chaosgame.create_image_chaos", chaos),
    benchmark("go", "versus_cpu", go),
    benchmark("nqueens", "bench_n_queens", lambda m: (7,)),
    benchmark("hexiom", "solve_file", hexiom),
    benchmark("pidigits", "calc_ndigits", lambda m: (600,)),
    benchmark("barnes_hut", "advance_system",
              lambda m: (m.create_deterministic_galaxy(200, 500, 400), 0.5, 0.1, 1000, 800)),
    benchmark("scimark", "SOR_execute", relaxation),
    benchmark("scimark", "FFT_transform", lambda m: (8192, array("d", uniform(8192)))),
    benchmark("scimark", "MonteCarlo", lambda m: (30_000,)),
    benchmark("scimark", "LU_factor",
              lambda m: (m.ArrayList(50, 50, data=dominant(50).tolist()), array("i", [0] * 50))),
    benchmark("scimark", "bench_SparseMatMult", lambda m: (4, 1000, 50_000), timed),
    Entry(ROBOTICS, "Localization.extended_kalman_filter.extended_kalman_filter", "ekf_estimation",
          lambda m: ((np.zeros((4, 1)), np.eye(4)), [(normal((2, 1)), m.calc_input()) for _ in range(500)]), filtering),
    Entry(ROBOTICS, "Localization.particle_filter.particle_filter", "pf_localization", particles, each),
    Entry(ROBOTICS, "SLAM.EKFSLAM.ekf_slam", "ekf_slam", sightings, filtering),
    Entry(ROBOTICS, "SLAM.ICPMatching.icp_matching", "icp_matching", clouds),
    Entry(ROBOTICS, "PathPlanning.AStar.a_star", "AStarPlanner.planning", maze),
    Entry(ROBOTICS, "PathPlanning.RRT.rrt", "RRT.planning", random_tree),
    Entry(ROBOTICS, "PathPlanning.DynamicWindowApproach.dynamic_window_approach", "dwa_control",
          lambda m: (np.array([0.0, 0.0, 0.4, 0.3, 0.0]), m.Config(), np.array([10.0, 10.0]), m.config.ob)),
    Entry(ROBOTICS, "PathPlanning.PotentialFieldPlanning.potential_field_planning", "potential_field_planning",
          lambda m: (0.0, 10.0, 30.0, 30.0, [15.0, 5.0, 20.0, 25.0], [25.0, 15.0, 26.0, 25.0], 1.25, 5.0)),
    Entry(ROBOTICS, "PathPlanning.ReedsSheppPath.reeds_shepp_path_planning", "reeds_shepp_path_planning",
          lambda m: (-1.0, -4.0, -0.35, 5.0, 5.0, 0.44, 0.1, 0.05)),
    Entry(ROBOTICS, "PathTracking.lqr_steer_control.lqr_steer_control", "closed_loop_prediction", course),
    Entry(ALGORITHMS, "strings.levenshtein_distance", "levenshtein_distance",
          lambda m: ([(word(90), word(90)) for _ in range(8)],), each),
    Entry(ALGORITHMS, "dynamic_programming.knapsack", "knapsack",
          lambda m: (600, integers(80, 40), integers(80, 99), 80)),
    Entry(ALGORITHMS, "sorts.merge_sort", "merge_sort", lambda m: (integers(6000, 10**6),)),
    Entry(ALGORITHMS, "sorts.heap_sort", "heap_sort", lambda m: (integers(6000, 10**6),)),
    Entry(ALGORITHMS, "graphs.dijkstra", "dijkstra", roads),
    Entry(ALGORITHMS, "hashes.md5", "md5_me", lambda m: (word(8000).encode(),)),
    Entry(ALGORITHMS, "cellular_automata.conways_game_of_life", "new_generation",
          lambda m: ((uniform((150, 150)) < 0.3).astype(int).tolist(),)),
    Entry(ALGORITHMS, "maths.numerical_analysis.runge_kutta", "runge_kutta",
          lambda m: (slope, 1.0, 0.0, 0.002, 15.0)),
    Entry(ALGORITHMS, "linear_algebra.lu_decomposition", "lower_upper_decomposition", lambda m: (dominant(60),)),
    Entry(ALGORITHMS, "linear_algebra.jacobi_iteration_method", "jacobi_iteration_method",
          lambda m: (dominant(60), uniform((60, 1)), [0.0] * 60, 400)),
    Entry(FROM_SCRATCH, "mlfromscratch.unsupervised_learning.k_means", "KMeans.predict",
          lambda m: (m.KMeans(3, max_iterations=5), blobs(300, 4, 3)[0])),
    Entry(FROM_SCRATCH, "mlfromscratch.unsupervised_learning.dbscan", "DBSCAN.predict",
          lambda m: (m.DBSCAN(eps=1.0), blobs(100, 2, 3)[0])),
    Entry(FROM_SCRATCH, "mlfromscratch.supervised_learning.naive_bayes", "NaiveBayes.predict", bayes),
    Entry(FROM_SCRATCH, "mlfromscratch.supervised_learning.multilayer_perceptron", "MultilayerPerceptron.fit",
          perceptron),
    Entry(NUMPY_ML, "numpy_ml.hmm.hmm", "MultinomialHMM.decode",
          lambda m: (m.MultinomialHMM(stochastic(6, 6), stochastic(6, 9), stochastic(6)), np.array(integers(150, 8)))),
    Entry(NUMPY_ML, "numpy_ml.gmm.gmm", "GMM.fit", lambda m: (m.GMM(3, seed=1), blobs(60, 2, 3)[0], 3)),
    Entry(NUMPY_ML, "numpy_ml.trees.dt", "DecisionTree.fit", lambda m: (m.DecisionTree(max_depth=3), *blobs(30, 4, 4))),
    Entry(FILTERPY, "filterpy.kalman.kalman_filter", "KalmanFilter.batch_filter", tracker),
    Entry(FILTERPY, "filterpy.kalman.UKF", "UnscentedKalmanFilter.batch_filter", unscented),
    Entry(FILTERPY, "filterpy.monte_carlo.resampling", "systematic_resample", lambda m: (stochastic(40_000),)),
    Entry(PYHPC, "equation_of_state.eos_numpy", "gsw_dHdT", ocean(60_000)),
    Entry(PYHPC, "isoneutral_mixing.isoneutral_numpy", "run", ocean(16_000)),
    Entry(PYHPC, "turbulent_kinetic_energy.tke_numpy", "integrate_tke", ocean(40_000)),
    Entry(PYTUDES, "sudoku", "solve", lambda m: (SUDOKU,)),
    Entry(PYTUDES, "lis", "eval", lambda m: (m.parse(FIBONACCI),)),
    Entry(MICROGRAD, "micrograd.nn", "MLP.__call__", network, each),
    Entry(PICOGPT, "gpt2_pico", "gpt2", transformer),
    Entry(NBODY, "nbody", "getAcc",
          lambda m: ([(normal((200, 3)), uniform((200, 1)), 1.0, 0.1) for _ in range(15)],), each),
    Entry(FINITE_VOLUME, "finitevolume", "getFlux",
          lambda m: ([(*(1 + uniform((8, 128, 128))), 5 / 3) for _ in range(15)],), each),
]
# fmt: on
