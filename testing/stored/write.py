"""Writes what users may have stored, with whichever release is installed.

Run `python -m testing.stored.write FOLDER` from the root of the repository. Each pickle holds an object and
what `results` made of it in that release. A file that is there already is left alone.
"""

import contextlib
import importlib
import io
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import qdp
from qdp import encodings

ROWS = np.arange(1, 61).reshape(20, 3) / 7
BITS = np.array([[0, 1, 1], [1, 0, 0]])
CSV = "a,b,answer\n" + "".join(f"{row + 1},2,{'yes' if row % 3 else 'no'}\n" for row in range(20))


def array_loader():
    return (
        qdp.QuantumDataLoader(batch_size=3)
        .backend("cpu")
        .source(ROWS, labels=np.arange(20))
        .shuffle()
        .seed(5)
    )


def csv_loader():
    """It needs `CSV` as a.csv in the working directory."""
    return qdp.QuantumDataLoader(batch_size=3).backend("cpu").source("a.csv", labels="answer").shuffle()


def sharded_loader():
    return array_loader().shard(1, 2).set_epoch(3)


def saved(save, value):
    """The bytes of one of PyTorch's files."""
    save(value, file := io.BytesIO())
    return file.getvalue()


def exported(module):
    program = torch.export.export(module, (torch.tensor(ROWS),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It has the paths of the machine that writes.
    return "graph", saved(torch.export.save, program)


def file_results(kind, contents):
    if kind == "dill":
        return importlib.import_module("dill").loads(contents).predict(ROWS)
    if kind == "graph":
        importlib.import_module("qdp.torch")
        module = torch.export.load(io.BytesIO(contents)).module()
    else:
        module = LAYERS[kind]()
        module.load_state_dict(torch.load(io.BytesIO(contents)))
    return module(torch.tensor(ROWS)).detach().numpy()


def drop_in_results(stored):
    if hasattr(stored, "evaluate"):
        return stored.evaluate(ROWS[:5], ROWS[3:9])
    if hasattr(stored, "backward"):
        parts = stored.forward(ROWS, [1, 2]), *stored.backward(ROWS, [1, 2])
        return np.concatenate([part.ravel() for part in parts if part is not None])
    import pennylane as qml

    return np.array(qml.QNode(quantum_function, stored)(ROWS, np.ones((1, 3)), 0.5))


def results(stored):
    if isinstance(stored, tuple):
        return file_results(*stored)
    if type(stored).__module__.startswith(("qdp.qiskit", "qdp._pennylane")):
        return drop_in_results(stored)
    if isinstance(stored, qdp.Circuit) and stored.num_weights:
        stored = stored.bind(np.arange(stored.num_weights) / 3)
    if isinstance(stored, dict) and stored["world_size"] == 2:
        stored = array_loader().shard(0, 2).load_state_dict(stored)
    if isinstance(stored, dict):
        stored = (array_loader if stored["access"] is None else csv_loader)().load_state_dict(stored)
    if isinstance(stored, qdp.QuantumDataLoader):
        return np.concatenate([np.asarray(batch) for _ in range(2) for batch, _ in stored])
    if isinstance(stored, qdp.QuantumTensor):
        return stored.to_numpy()
    if isinstance(stored, qdp.Images):
        return qdp.QdpEngine(backend="cpu").encode(stored).to_numpy()
    if isinstance(stored, qdp.QdpEngine):
        return stored.encode(ROWS).to_numpy()
    if isinstance(stored, torch.nn.Module):
        return stored(torch.tensor(ROWS)).detach().numpy()
    if type(stored).__module__ == "qdp.readouts":
        return qdp.QdpEngine(backend="cpu").measure(ROWS, None, "phase", readout=stored)
    if hasattr(stored, "transform"):
        return stored.transform(ROWS[::-1])
    rows = BITS if isinstance(stored, encodings.BasisEmbedding) else ROWS
    return qdp.QdpEngine(backend="cpu").encode(rows, encoding_method=stored).to_numpy()


def after_two_batches(loader):
    list(loader)
    batches = iter(loader)
    next(batches), next(batches)
    return loader.state_dict()


def circuit():
    made = qdp.Circuit(3, 3, 2, start=encodings.AngleEmbedding())
    x, w = made.features, made.weights
    made.u(np.sin(x[0]) * w[1], 0.5, w[0], 1, controls=[2]).pauli_rotation(x[1] ** 2, "Y0 X2").cswap(0, 1, 2)
    return made.unitary(np.fft.fft(np.eye(4)) / 2, [2, 0]).global_phase(w[0])


def every_gate():
    made = qdp.Circuit(4, 3, 2, bit_order="big")
    (a, b, c), w = made.features, made.weights
    for name in ("h", "x", "y", "z", "s", "sdg", "t", "tdg", "sx", "sxdg"):
        getattr(made.ry(a, 0).rx(w[0], 1), name)(0, controls=[1])
    made.rx(np.tan(a / 9), 2).ry(np.arcsin(b / 9), 3).rz(np.arccos(c / 9), 2).p(np.arctan(w[1] - a), 3)
    made.u(np.exp(-a), np.log(b), np.sqrt(c), 1).cx(0, 2).cy(1, 3).cz(2, 0).ch(3, 1).ccx(0, 1, 2)
    made.crx(np.tanh(a), 0, 1).cry(abs(1 - b), 1, 2).crz(np.cos(c) ** 2, 2, 3).cp(2 ** w[0], 3, 0)
    made.mcx([0, 1, 2], 3).swap(0, 3).cswap(1, 0, 2).rxx(a, 0, 1).ryy(b, 1, 2).rzz(c, 2, 3).rzx(w[1], 3, 0)
    made.pauli_rotation(np.sin(a * b), "X0 Y1 Z3").pauli_rotation(c, "I").global_phase(a + w[0])
    return made.unitary(np.fft.fft(np.eye(8)) / 8**0.5, [3, 0, 2], controls=[1])


def after(start, qubits):
    made = qdp.Circuit(qubits, 3, 2, start=start)
    return made.ry(made.weights[0], 0).cx(0, 1).rx(made.weights[1], 1)


def layer(readout=None, **options):
    return qdp.torch.QuantumLayer(after("amplitude", 2), readout, **options)


def quantum_function(inputs, weights, bias):
    import pennylane as qml

    qml.AngleEmbedding(inputs, range(3))
    qml.BasicEntanglerLayers(weights, range(3))
    qml.RY(bias, 0)
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(0) @ qml.Y(1))]


def torch_layer(init_method=None):
    import pennylane as qml

    node = qml.QNode(quantum_function, qml.device("default.qubit", wires=3))
    return qdp.pennylane.TorchLayer(node, {"weights": (1, 3), "bias": 1}, init_method)


LAYERS = {"QuantumLayer": layer, "TorchLayer": torch_layer}


def parity(outcome):
    return outcome.bit_count() % 2


def drop_ins():
    import pennylane as qml
    from qiskit.circuit import ParameterVector
    from qiskit.circuit.library import zz_feature_map
    from qiskit.quantum_info import SparsePauliOp

    feature_map, weights = zz_feature_map(3), ParameterVector("w", 2)
    whole = feature_map.copy()
    whole.ry(weights[0], 0), whole.crx(2 * weights[1], 0, 2), whole.rz(weights[0], 2)
    network = {"circuit": whole, "input_params": feature_map.parameters, "weight_params": weights}
    trainable = qdp.qiskit.TrainableFidelityKernel(whole, weights, precision="float32")
    trainable.assign_training_parameters([1, 2])
    used = qdp.qiskit.SamplerQNN(**network, interpret=parity, output_shape=2, input_gradients=True)
    used.forward(ROWS, [0, 0])
    observables = [SparsePauliOp(["XIZ", "IYI"], [0.5, 2]), SparsePauliOp("ZZI")]
    return {
        "pennylane-device": qml.device("qdp.qubit", wires=3, seed=1, precision="float32", backend="cpu"),
        "mixed-device": qml.device("qdp.mixed", wires=3, readout_prob=0.1, backend="cpu"),
        "torch-layer": torch_layer(),
        "torch-layer-state": ("TorchLayer", saved(torch.save, torch_layer().state_dict())),
        "fidelity-kernel": qdp.qiskit.FidelityKernel(feature_map),
        "trainable-fidelity-kernel": trainable,
        "estimator-qnn": qdp.qiskit.EstimatorQNN(**network, observables=observables, input_gradients=True),
        "sampler-qnn": qdp.qiskit.SamplerQNN(**network),
        "used-sampler-qnn": used,
    }


def models():
    """What `to_dill` writes."""
    import dill
    from qiskit_machine_learning.optimizers import COBYLA

    options = {"optimizer": COBYLA(maxiter=14), "initial_point": np.arange(12) / 7}
    targets = {"vqc": np.arange(20) % 2, "vqr": ROWS[:, 0] / 10}
    return {
        name: ("dill", dill.dumps(getattr(qdp.qiskit, name.upper())(3, **options).fit(ROWS, y)))
        for name, y in targets.items()
    }


def objects():
    readouts = qdp.readouts
    noisy = (
        after("amplitude", 2)
        .depolarizing(0.1, [0, 1])
        .thermal_relaxation(2, 1, 0.1, 0)
        .pauli_channel({"X0 Z1": 0.1})
    )
    noisy.kraus([np.eye(2) * 0.6, np.eye(2)[::-1] * 0.8], 1).readout_error(0.1, 0.2, 0)
    wide = qdp.Circuit(50, 3, 2, start=encodings.AngleEmbedding())
    wide.cx(range(49), range(1, 50)).ry(wide.weights, [1, 49])
    return (
        drop_ins()
        | models()
        | {
            "noisy-layer": qdp.torch.QuantumLayer(noisy, readouts.BlochVectors()),
            "noisy-graph": exported(qdp.torch.QuantumLayer(noisy)),
            "wide-graph": exported(qdp.torch.QuantumLayer(wide)),
            "engine": qdp.QdpEngine(0, "float64", "cpu", threads=2),
            "amplitude-embedding": encodings.AmplitudeEmbedding(0.5j),
            "angle-embedding": encodings.AngleEmbedding("Y"),
            "basis-embedding": encodings.BasisEmbedding(),
            "iqp-embedding": encodings.IQPEmbedding(2, [(0, 2)]),
            "z-feature-map": encodings.ZFeatureMap(reps=3, data_map_func=np.sum),
            "zz-feature-map": encodings.ZZFeatureMap(reps=3, entanglement="sca", alpha=0.5),
            "loader": array_loader().encoding(encodings.IQPEmbedding()).drop_last(),
            "resumed-loader": array_loader().load_state_dict(after_two_batches(array_loader())),
            "csv-loader": csv_loader(),
            "quantum-kernel": qdp.sklearn.QuantumKernel(encodings.ZZFeatureMap(reps=1), scale=0.5).fit(ROWS),
            "encoder": qdp.torch.Encoder(3, encodings.ZZFeatureMap()),
            "checkpoint": after_two_batches(array_loader()),
            "csv-checkpoint": after_two_batches(csv_loader()),
            "pauli-feature-map": encodings.PauliFeatureMap(paulis=["X", "YZ"], entanglement="sca"),
            "circuit": circuit().bind([1, 2]),
            "quantum-layer": qdp.torch.QuantumLayer(circuit(), qdp.readouts.BlochVectors(), weights=[1, 2]),
            "expectations": qdp.readouts.Expectations(["X0", {"Y1 X2": 0.5}]),
            "probabilities": qdp.readouts.Probabilities([2, 0]),
            "density-matrix": qdp.readouts.DensityMatrix([1]),
            "states": qdp.QdpEngine(backend="cpu").encode(ROWS)[2:5],
            "images": qdp.Images(np.arange(1, 97, dtype=np.uint8).reshape(2, 4, 4, 3), size=(2, 3), mode="L"),
            "row-loader": array_loader().rows(),
            "quantum-features": qdp.sklearn.QuantumFeatures("angle", scale=[1, 2, 3]).fit(ROWS),
            "z-feature-map-keywords": encodings.ZFeatureMap(alpha=0.5, feature_dimension=3),
            "zz-feature-map-keywords": encodings.ZZFeatureMap(
                entanglement={1: [(0,), (2,)], 2: [(2, 1)]}, data_map_func=np.prod, feature_dimension=3
            ),
            "every-gate": every_gate(),
            "amplitude-start": after(encodings.AmplitudeEmbedding(0.5), 2),
            "feature-map-start": after(encodings.ZZFeatureMap(reps=1, entanglement="linear"), 3),
            "bloch-vectors": readouts.BlochVectors(),
            "default-expectations": readouts.Expectations(),
            "amplitude-layer": layer(readouts.Probabilities([1])),
            "validating-layer": layer(validate=True),
            "layer-state": ("QuantumLayer", saved(torch.save, layer().state_dict())),
            "circuit-encoder": qdp.torch.Encoder(None, circuit().bind([2, 1])),
            "circuit-kernel": qdp.sklearn.QuantumKernel(circuit().bind([1, 2]), precision="float32").fit(
                ROWS
            ),
            "blank-row-kernel": qdp.sklearn.QuantumKernel().fit(ROWS * (np.arange(20) != 3)[:, None]),
            "circuit-features": qdp.sklearn.QuantumFeatures(
                every_gate().bind([1, 2]), readout=readouts.DensityMatrix([2, 0])
            ).fit(ROWS),
            "circuit-loader": array_loader().encoding(circuit().bind([1, 2])).dtype("float64"),
            "sharded-checkpoint": after_two_batches(sharded_loader()),
            "csv-file-loader": csv_loader().source(qdp.CsvFile("a.csv", header=True), labels="answer"),
            "id-loader": csv_loader().source("ids.csv", labels="answer"),
            "named-graph": exported(qdp.torch.Encoder(None, "iqp")),
            "encoding-graph": exported(qdp.torch.Encoder(3, encodings.IQPEmbedding(2, [(0, 2)]))),
            "feature-map-graph": exported(
                qdp.torch.Encoder(None, encodings.ZZFeatureMap(feature_dimension=3))
            ),
            "pauli-map-graph": exported(qdp.torch.Encoder(3, encodings.PauliFeatureMap(paulis=["X", "YZ"]))),
            "bound-graph": exported(qdp.torch.Encoder(None, every_gate().bind([1, 2]), validate=False)),
            "expectations-graph": exported(
                qdp.torch.QuantumLayer(every_gate(), readouts.Expectations(["X0", {"Y1 X2": 0.5, "I": 1}]))
            ),
            "probabilities-graph": exported(layer(readouts.Probabilities([1]), validate=True)),
            "density-matrix-graph": exported(
                qdp.torch.QuantumLayer(circuit(), readouts.DensityMatrix([2, 0]))
            ),
        }
    )


def write_tables():
    """Those that the stored loaders read, in the working directory."""
    Path("a.csv").write_text(CSV)
    Path("ids.csv").write_text(CSV.replace("a,b", "id,b"))


def main(folder):
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_tables()
        for name, stored in objects().items():
            if not (path := folder / f"{name}.pickle").exists():
                data = pickle.dumps(stored)
                try:
                    path.write_bytes(pickle.dumps((data, results(pickle.loads(data)).tolist())))
                except qdp.InvalidInputError as error:
                    print(f"{name} is left out, since only earlier releases can make it: {error}")


if __name__ == "__main__":  # The pickles must name this module's functions by its real name.
    importlib.import_module("testing.stored.write").main(Path(sys.argv[1]).resolve())
