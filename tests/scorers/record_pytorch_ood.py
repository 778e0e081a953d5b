"""Records pytorch-ood's scores on a small dataset. Requires `pip install pytorch-ood`."""

from pathlib import Path

import numpy as np


def main():
    import pytorch_ood
    import torch
    from pytorch_ood import detector

    rng = np.random.default_rng(0)
    centers = rng.uniform(0, 3, (4, 12))
    labels = np.arange(150) % 3
    train, test = (
        torch.tensor(np.abs(rng.normal(centers[y], 0.5)), dtype=torch.float32)
        for y in (labels, np.arange(24) % 4)
    )
    head = torch.nn.Linear(12, 3).requires_grad_(False)
    head.weight[:] = torch.tensor(centers[:3] - centers[:3].mean(axis=0)) / 2 + 0.05
    head.bias[:] = torch.tensor([0.3, -0.2, 0.1])
    y, maps = torch.tensor(labels), test[:, :, None, None]

    detectors = {
        "knn": detector.KNN(None, k=50),
        "mahalanobis": detector.Mahalanobis(None),
        "relative_mahalanobis": detector.RMD(None),
        "vim": detector.ViM(None, d=6, w=head.weight, b=head.bias),
        "nnguide": detector.NNGuide(None, head, k=25),
        "fdbd": detector.fDBD(None, head),
    }
    scores = {
        **{name: d.fit_features(train, y).predict_features(test) for name, d in detectors.items()},
        "max_softmax": detector.MaxSoftmax.score(head(test)),
        "max_logit": detector.MaxLogit.score(head(test)),
        "energy": detector.EnergyBased.score(head(test)),
        "gen": detector.GEN.score(head(test)),
        "react": detector.ReAct(None, head).fit_feature_maps(train, y).predict_feature_maps(test),
        "scale": detector.SCALE(None, lambda x: head(x.flatten(1)), 0.85).predict_feature_maps(
            maps
        ),
    }
    np.savez_compressed(
        Path(__file__).with_name("pytorch_ood.npz"),
        version=pytorch_ood.__version__,
        features=train,
        labels=labels,
        test_features=test,
        kernel=head.weight.T,
        bias=head.bias,
        **scores,
    )


if __name__ == "__main__":
    main()
