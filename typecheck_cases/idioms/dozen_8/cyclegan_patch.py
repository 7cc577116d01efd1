"""A CycleGAN-like residual generator and patch discriminator, as argparse-driven research code."""

import argparse
import functools

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

ImageA = Float[Tensor, "N input_nc H W"]
ImageB = Float[Tensor, "N output_nc H W"]


def get_norm_layer(norm_type="instance"):
    if norm_type == "batch":
        return functools.partial(nn.BatchNorm2d, affine=True)
    if norm_type == "instance":
        return lambda nc: nn.GroupNorm(nc, nc, affine=False)
    raise NotImplementedError(f"normalization layer [{norm_type}] is not found")


def reflection_pad(x: Float[Tensor, "N C H W"], p: int) -> Float[Tensor, "N C H+2*{p} W+2*{p}"]:
    return ht.pad(x, ((0, 0), (0, 0), (p, p), (p, p)), mode="reflect")


class ResnetBlock(nn.Module):
    def __init__(self, dim: int, norm_layer):
        super().__init__()
        self.conv1 = nn.Conv2d(dim, dim, kernel_size=3)
        self.conv2 = nn.Conv2d(dim, dim, kernel_size=3)
        self.norm1, self.norm2 = norm_layer(dim), norm_layer(dim)

    def __call__(self, x: Float[Tensor, "N dim H W"]) -> Float[Tensor, "N dim H W"]:
        out = nn.relu(self.norm1(self.conv1(reflection_pad(x, 1))))
        return x + self.norm2(self.conv2(reflection_pad(out, 1)))


class ResnetGenerator(nn.Module):
    """The image's height and width must be multiples of 4."""

    def __init__(self, input_nc: int, output_nc: int, ngf=64, norm="instance", n_blocks=6):
        super().__init__()
        norm_layer = get_norm_layer(norm)
        self.stem = nn.Conv2d(input_nc, ngf, kernel_size=7, padding=3, padding_mode="reflect")
        model = [norm_layer(ngf), nn.relu]
        n_downsampling = 2
        for i in range(n_downsampling):
            nf = ngf * 2**i
            model += [nn.Conv2d(nf, nf * 2, 3, stride=2, padding=1), norm_layer(nf * 2), nn.relu]
        model += [ResnetBlock(ngf * 2**n_downsampling, norm_layer) for _ in range(n_blocks)]
        for i in range(n_downsampling):
            nf = ngf * 2 ** (n_downsampling - i)
            up = nn.ConvTranspose2d(nf, int(nf / 2), 3, stride=2, padding=1, output_padding=1)
            model += [up, norm_layer(int(nf / 2)), nn.relu]
        self.model = nn.Sequential(*model)
        self.to_image = nn.Conv2d(ngf, output_nc, kernel_size=7)

    def __call__(self, input: ImageA) -> ImageB:
        return ht.tanh(self.to_image(reflection_pad(self.model(self.stem(input)), 3)))


class PatchDiscriminator(nn.Module):
    def __init__(self, input_nc: int, ndf=64, n_layers=3, norm="instance"):
        super().__init__()
        norm_layer = get_norm_layer(norm)
        lrelu = functools.partial(nn.leaky_relu, negative_slope=0.2)
        kw, padw = 4, 1
        self.model = nn.Sequential(nn.Conv2d(input_nc, ndf, kw, 2, padw), lrelu)
        nf_mult = 1
        for n in range(1, n_layers + 1):
            nf_mult_prev, nf_mult = nf_mult, min(2**n, 8)
            stride = 2 if n < n_layers else 1
            self.model.append(nn.Conv2d(ndf * nf_mult_prev, ndf * nf_mult, kw, stride, padw))
            self.model.append(norm_layer(ndf * nf_mult)).append(lrelu)
        self.model.append(nn.Conv2d(ndf * nf_mult, 1, kw, 1, padw))

    def __call__(self, input: Float[Tensor, "N C H W"]) -> Float[Tensor, "N 1 H_patch W_patch"]:
        return self.model(input)


def gan_loss(prediction: Float[Tensor, "N 1 h w"], target_is_real: bool) -> Float[Tensor, ""]:
    return nn.mse_loss(prediction, ht.full_like(prediction, 1.0 if target_is_real else 0.0))


class CycleGANModel:
    def __init__(self, opt: argparse.Namespace):
        self.opt = opt
        self.netG_A = ResnetGenerator(opt.input_nc, opt.output_nc, opt.ngf, opt.norm, opt.n_blocks)
        self.netG_B = ResnetGenerator(opt.output_nc, opt.input_nc, opt.ngf, opt.norm, opt.n_blocks)
        self.netD_A = PatchDiscriminator(opt.output_nc, opt.ndf, 2, opt.norm)
        self.netD_B = PatchDiscriminator(opt.input_nc, opt.ndf, 2, opt.norm)
        self.optimizer_G = ht.optim.Adam(opt.lr, betas=(0.5, 0.999))
        self.optimizer_D = ht.optim.Adam(opt.lr, betas=(0.5, 0.999))

    def set_input(self, real_A: ImageA, real_B: ImageB) -> None:
        self.real_A, self.real_B = real_A, real_B

    def loss_G(
        self, nets: tuple[ResnetGenerator, ResnetGenerator]
    ) -> tuple[Float[Tensor, ""], tuple[ImageA, ImageB]]:
        netG_A, netG_B = nets
        fake_B, fake_A = netG_A(self.real_A), netG_B(self.real_B)
        rec_A, rec_B = netG_B(fake_B), netG_A(fake_A)
        loss_cycle = nn.l1_loss(rec_A, self.real_A) + nn.l1_loss(rec_B, self.real_B)
        loss_gan = gan_loss(self.netD_A(fake_B), True) + gan_loss(self.netD_B(fake_A), True)
        return loss_gan + self.opt.lambda_cycle * loss_cycle, (fake_A, fake_B)

    def loss_D(
        self, nets: tuple[PatchDiscriminator, PatchDiscriminator], fake_A: ImageA, fake_B: ImageB
    ) -> Float[Tensor, ""]:
        loss = ht.zeros(())
        for netD, real, fake in [(nets[0], self.real_B, fake_B), (nets[1], self.real_A, fake_A)]:
            loss = loss + 0.5 * (gan_loss(netD(real), True) + gan_loss(netD(fake), False))
        return loss

    def optimize_parameters(self) -> dict[str, float]:
        netsG, netsD = (self.netG_A, self.netG_B), (self.netD_A, self.netD_B)
        (loss_G, fakes), grads_G = ht.value_and_grad(self.loss_G, has_aux=True)(netsG)
        self.optimizer_G.step(netsG, grads_G)
        loss_D, grads_D = ht.value_and_grad(self.loss_D)(netsD, *fakes)
        self.optimizer_D.step(netsD, grads_D)
        return {"G": float(loss_G), "D": float(loss_D)}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--input_nc", type=int, default=3, help="channels of domain A")
    parser.add_argument("--output_nc", type=int, default=1, help="channels of domain B")
    parser.add_argument("--ngf", type=int, default=5, help="generator filters")
    parser.add_argument("--ndf", type=int, default=7, help="discriminator filters")
    parser.set_defaults(n_blocks=1, norm="instance", lr=0.0002, lambda_cycle=10.0)
    opt = parser.parse_args([])

    ht.random.seed(0)
    model = CycleGANModel(opt)
    real_A = ht.random.uniform((2, opt.input_nc, 24, 32), -1.0, 1.0)
    real_B = ht.random.uniform((2, opt.output_nc, 24, 32), -1.0, 1.0)
    model.set_input(real_A, real_B)
    print(model.optimize_parameters())
    assert model.netD_A(model.netG_A(real_A)).shape == (2, 1, 4, 6)


if __name__ == "__main__":
    main()
