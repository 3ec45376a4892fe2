"""The kinds of part that a saved model can hold, by the names under which they are written.

A part is stored by its fields' names, and the code that predicts from those fields gives them their meaning: the
kernel, the networks' layers, the features. Changing either changes the format. Then raise `archive.VERSION`, add a
module like `format_2.py` for the old one, and keep small models of it in the tests.
"""

from dataclasses import replace
from typing import Any

import torch

from probdicom import consensus
from probdicom.columns import encoders, features, schema, skew
from probdicom.columns.cleaning import Cleaning
from probdicom.columns.coordinates import Coordinates
from probdicom.columns.detection_limits import DetectionLimits
from probdicom.columns.embedded import blocks, encoding
from probdicom.columns.embedded.cell import Embedded
from probdicom.columns.embedded.embedding import TableEmbedding
from probdicom.columns.embedded.molecules import MoleculeEmbedder
from probdicom.columns.embedded.photographs import PhotographEmbedder
from probdicom.columns.embedded.pretrained import Pretrained
from probdicom.columns.embedded.text import TextEmbedder
from probdicom.columns.embedded.vectors import VectorEmbedder
from probdicom.columns.missing_codes import MissingCodes
from probdicom.columns.scaling import Scaling
from probdicom.columns.spellings import Spellings
from probdicom.columns.table_encoder import TableEncoder
from probdicom.columns.text_numbers import TextNumbers
from probdicom.columns.time import TimeClamp
from probdicom.consensus.layout import Block
from probdicom.consensus.potentials import _StudentT
from probdicom.labels import hurdle
from probdicom.labels.contaminated import Contaminated
from probdicom.labels.gaussian import Gaussian
from probdicom.labels.likelihood import NoMasses
from probdicom.labels.link import Link
from probdicom.labels.observations import Observations
from probdicom.model import distances, embedded_novelty
from probdicom.model.calibration import Calibration
from probdicom.model.covariance import Covariance
from probdicom.model.errors import ErrorDistribution
from probdicom.model.foreign_text import KnownTrigrams
from probdicom.model.imputer import Imputer
from probdicom.model.labelled_rows import LabelledRows
from probdicom.model.latent import LatentModel
from probdicom.model.matching import SiblingRule
from probdicom.model.model import Model
from probdicom.model.novelty import Novelty
from probdicom.model.other_targets import InformedModel, InformedModels
from probdicom.model.outlook import ExpectedError, Outlook
from probdicom.model.prior_inputs import CategoryColumn, EncodedInputs, NamedInputs, NumberColumn
from probdicom.model.residuals import Residuals
from probdicom.model.stacking import Consensus
from probdicom.model.target import SiblingModel, TargetModel
from probdicom.model.variance_features import VarianceFeatures
from probdicom.storage import stand_ins
from probdicom.storage.conformal_errors import ConformalErrors
from probdicom.storage.error_regressions import ErrorRegression, ErrorRegressions
from probdicom.storage.warp import Warp
from probdicom.training.fitted_prior import Approximation, FittedPrior
from probdicom.training.scope import seeded
from probdicom.views import protocol
from probdicom.views.neural.architectures import parse_architecture
from probdicom.views.neural.method import NetworkOutput, TrainedNetworks
from probdicom.views.neural.networks import MultiBranch
from probdicom.views.tabular import gaussian_process, group_networks, kernel_sum, latent, spectra, spectrum_view
from probdicom.views.tabular.canonical import Projection
from probdicom.views.tabular.factors import Factors
from probdicom.views.tabular.linear import Linear
from probdicom.views.tabular.networks import Networks
from probdicom.views.tabular.read_out import ReadOut
from probdicom.views.tabular.selection import Selection
from probdicom.views.tabular.training_set import FoldEnsemble
from probdicom.views.tabular.trees import Trees

KINDS: dict[str, Any] = {
    # The model
    "model": Model,
    "target model": TargetModel,
    "sibling model": SiblingModel,
    "sibling rule": SiblingRule,
    "input distance": distances.InputDistance,
    "key distance": distances.KeyDistance,
    "kernel distance": distances.KernelDistance,
    "latent model": LatentModel,
    "consensus": Consensus,
    "variance features": VarianceFeatures,
    "encoded inputs": EncodedInputs,
    "named inputs": NamedInputs,
    "prior's category": CategoryColumn,
    "prior's number": NumberColumn,
    "calibration": Calibration,
    "residuals": Residuals,
    "novelty": Novelty,
    "imputer": Imputer,
    "labelled rows": LabelledRows,
    "outlook": Outlook,
    "expected error": ExpectedError,
    "covariance": Covariance,
    "error distribution": ErrorDistribution,
    "informed models": InformedModels,
    "informed model": InformedModel,
    # Labels
    "observations": Observations,
    "gaussian likelihood": Gaussian,
    "link": Link,
    "contaminated likelihood": Contaminated,
    "hurdle likelihood": hurdle.Hurdle,
    "bernoulli likelihood": hurdle.Bernoulli,
    "no masses": NoMasses,
    "hurdle regression": hurdle.HurdleRegression,
    "chance of a mass": hurdle.Chance,
    "size between masses": hurdle.Size,
    # Columns
    "schema": schema.Schema,
    "mixed encoding": schema.MixedEncoding,
    "numeric encoding": schema.NumericEncoding,
    "cleaning": Cleaning,
    "spellings": Spellings,
    "text numbers": TextNumbers,
    "missing codes": MissingCodes,
    "detection limits": DetectionLimits,
    "coordinates": Coordinates,
    "time clamp": TimeClamp,
    "table encoder": TableEncoder,
    "number column": encoders.Number,
    "duration column": encoders.Duration,
    "date column": encoders.Date,
    "category column": encoders.Category,
    "levels column": encoders.Levels,
    "lookup column": encoders.Lookup,
    "text column": encoders.Text,
    "feature map": features.FeatureMap,
    "logarithms": skew.Logarithms,
    "feature rows": features.Features,
    "scaling": Scaling,
    # Embedded columns
    "table embedding": TableEmbedding,
    "pretrained encoder": Pretrained,
    "text embedder": TextEmbedder,
    "vector embedder": VectorEmbedder,
    "molecule embedder": MoleculeEmbedder,
    "photograph embedder": PhotographEmbedder,
    "embedded encoding": encoding.EmbeddedEncoding,
    "block source": encoding.Source,
    "descriptor inputs": encoding.Descriptors,
    "component inputs": encoding.Components,
    "similarity inputs": encoding.Similarity,
    "block": blocks.Block,
    "dense block": blocks.Dense,
    "words block": blocks.Words,
    "topics block": blocks.Topics,
    "fingerprint block": blocks.Fingerprint,
    "embedded distance": embedded_novelty.EmbeddedDistance,
    "embedded novelty": embedded_novelty.EmbeddedNovelty,
    "known trigrams": KnownTrigrams,
    "column novelty": embedded_novelty.ColumnNovelty,
    "kernel sum": kernel_sum.KernelSum,
    "kernel term": kernel_sum.Term,
    "tuned kernel": gaussian_process.TunedKernel,
    "tuned block": kernel_sum.TunedBlock,
    "embedded cell": Embedded,
    "table blocks": kernel_sum.TableBlocks,
    # Views
    "views": protocol.FittedViews,
    "view": protocol.FittedView,
    "readings": protocol.Readings,
    "selection": Selection,
    "fold ensemble": FoldEnsemble,
    "process predictor": gaussian_process.ProcessPredictor,
    "gaussian process": gaussian_process.GaussianProcess,
    "posterior mean": gaussian_process.PosteriorMean,
    "standardiser": gaussian_process.Standardiser,
    "trees": Trees,
    "networks": Networks,
    "linear model": Linear,
    "latent predictor": latent.LatentPredictor,
    "factor reader": latent.FactorReader,
    "group reader": latent.GroupReader,
    "factors": Factors,
    "projection": Projection,
    "group's network": group_networks.Network,
    "read-out": ReadOut,
    "spectra": spectra.Spectra,
    "pretreatment": spectra.Pretreatment,
    "spectrum predictor": spectrum_view.SpectrumPredictor,
    "spectrum kernel": spectrum_view.Candidate,
    "spectrum regression": spectrum_view.Member,
    "network output": NetworkOutput,
    "trained networks": TrainedNetworks,
    # Priors
    "fitted prior": FittedPrior,
    "approximation": Approximation,
    "block of x": Block,
    "paper's prior": consensus.Prior,
    "shared-errors prior": consensus.SharedErrors,
    "asymmetric prior": consensus.Asymmetric,
    "biased prior": consensus.Biased,
    "correlated prior": consensus.Correlated,
    "heteroscedastic prior": consensus.Heteroscedastic,
    "heavy-tailed prior": consensus.HeavyTailed,
    "student-t": _StudentT,
    # What a migrated model has in place of parts that its file lacked
    "unknown novelty": stand_ins.UnknownNovelty,
    "lost readings": stand_ins.LostReadings,
    "reweighted consensus": stand_ins.ReweightedConsensus,
    "joint imputer": stand_ins.JointImputer,
    "censored consensus": stand_ins.CensoredConsensus,
    "conformal errors": ConformalErrors,
    "error regressions": ErrorRegressions,
    "error regression": ErrorRegression,
    "warp": Warp,
}


def describe_networks(networks: TrainedNetworks) -> dict[str, Any]:
    """The arguments with which `build_networks` gives the same networks on a CPU."""
    plain = getattr(networks.module, "network", networks.module)
    family, shape = "dicom" if plain is networks.module else "bayes", "b" if isinstance(plain, MultiBranch) else "n"
    return {
        "method": f"{family}-{shape}-{plain.n_views}",
        "inputs": networks.inputs,
        "outputs": networks.targets,
        "columns": getattr(plain, "columns", None),
        "weights": dict(networks.module.state_dict()),
        "seed": networks.seed,
        "draws": networks.draws,
    }


def build_networks(
    method: str, inputs: int, outputs: int, columns: Any, weights: dict[str, torch.Tensor], seed: int, draws: int
) -> TrainedNetworks:
    with seeded(0), torch.device("cpu"):
        module = replace(parse_architecture(method), columns=columns).build(inputs, outputs, runs=1)
    module.float().load_state_dict(weights)
    return TrainedNetworks(module.eval(), inputs, outputs, seed, draws)
