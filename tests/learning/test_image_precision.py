import pytest
import torch

from hca_rllib.networks import images


@pytest.mark.parametrize("shape", [(4, 84, 84), (4, 42, 42), (40, 44, 3), (40, 40, 1)])
def test_bfloat16_and_patches_give_the_float32_features(shape, monkeypatch):
    monkeypatch.setattr(images, "_has_bfloat16", lambda _: True)
    torch.manual_seed(0)
    encoder = images.FrameEncoder(shape)
    frames = torch.randint(256, (3, *shape), dtype=torch.uint8)
    encoder.update_obs_stats(frames)
    exact = encoder.layers(((frames - encoder.centre) / encoder.scale).permute(encoder.order))
    torch.testing.assert_close(encoder(frames), exact, atol=1e-4, rtol=1e-4)
    encoder.mixed_precision = True
    assert 0 < (encoder(frames) - exact).norm() < 0.02 * exact.norm()


def test_a_still_background_and_the_pixels_units_do_not_matter():
    def features(background, unit):
        torch.manual_seed(0)
        frames = unit * (torch.randint(2, (8, 40, 40, 3)) + background)
        encoder = images.FrameEncoder((40, 40, 3))
        encoder.update_obs_stats(frames)
        return encoder(frames)

    wallpaper = torch.arange(40)[:, None] % 16
    torch.testing.assert_close(features(wallpaper, 8), features(0, 1.0))
