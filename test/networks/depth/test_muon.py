import pytest

pytest.importorskip("torch")

import torch

from critcam_ros.networks.depth.muon import Muon, orthogonalize


def test_orthogonalization_equalizes_singular_values_and_keeps_singular_vectors():
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(8, 40), full_matrices=False)
    result = orthogonalize(left * torch.logspace(-5, -3.5, 8) @ right)
    diagonal = left.T @ result @ right.T
    torch.testing.assert_close(diagonal, diagonal.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < diagonal.diag().min() < diagonal.diag().max() < 1.25


def test_muon_fits_kernel_with_channels_last_layout():
    torch.manual_seed(0)
    expected = torch.randn(6, 4, 3, 3) / 10
    kernel = torch.zeros_like(expected, memory_format=torch.channels_last, requires_grad=True)
    optimizer = Muon([kernel], learning_rate=0.01, weight_decay=0)
    for _ in range(150):
        optimizer.zero_grad()
        (kernel - expected).square().sum().backward()
        optimizer.step()
    torch.testing.assert_close(kernel.detach(), expected, atol=0.02, rtol=0)
