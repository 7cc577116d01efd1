"""A class-conditional DCGAN sized by globals, in the manner of the PyTorch examples."""

import math

import numpy as np

import hesper_typed as ht
from hesper_typed import nn

batch_size = 6
image_size = 16
nc = 3
nz = 11
ngf = 5
ndf = 7
n_classes = 9
img_shape = (nc, image_size, image_size)
real_label, fake_label = 1.0, 0.0


class LeakyReLU(nn.Module):
    def __init__(self, slope=0.2):
        super().__init__()
        self.slope = slope

    def __call__(self, input):
        return nn.leaky_relu(input, self.slope)


class View(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.shape = shape

    def __call__(self, input):
        return input.reshape(input.shape[0], *self.shape)


def weights_init(net):
    for m in net:
        if isinstance(m, (nn.Conv2d, nn.ConvTranspose2d)):
            m.weight = ht.random.normal(m.weight.shape, std=0.02)


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.label_emb = nn.Embedding(n_classes, n_classes)
        self.main = nn.Sequential(
            View(-1, 1, 1),
            nn.ConvTranspose2d(nz + n_classes, ngf * 2, 4, 1, 0, bias=False),
            nn.BatchNorm2d(ngf * 2),
            nn.relu,
            # state size. (ngf*2) x 4 x 4
            nn.ConvTranspose2d(ngf * 2, ngf, 4, 2, 1, bias=False),
            nn.BatchNorm2d(ngf),
            nn.relu,
            # state size. (ngf) x 8 x 8
            nn.ConvTranspose2d(ngf, nc, 4, 2, 1, bias=False),
            ht.tanh,
        )

    def __call__(self, noise, labels):
        return self.main(ht.concat((self.label_emb(labels), noise), -1))


class Discriminator(nn.Module):
    def __init__(self):
        super().__init__()

        def block(in_filters, out_filters, bn=True):
            layers = [nn.Conv2d(in_filters, out_filters, 3, 2, 1), LeakyReLU(0.2)]
            if bn:
                layers.insert(1, nn.BatchNorm2d(out_filters))
            return layers

        self.label_plane = nn.Embedding(n_classes, int(np.prod(img_shape[1:])))
        self.main = nn.Sequential(*block(nc + 1, ndf, bn=False), *block(ndf, ndf * 2))
        ds_size = image_size // 2**2
        self.adv_layer = nn.Linear(ndf * 2 * ds_size**2 + 1, 1)

    def __call__(self, img, labels):
        plane = self.label_plane(labels).reshape(-1, 1, *img_shape[1:])
        out = self.main(ht.concat([img, plane], 1))
        out = out.reshape(out.shape[0], -1)
        spread = ht.sqrt(out.var(0) + 1e-8).mean()
        out = ht.concat([out, spread * ht.ones((len(out), 1))], 1)
        return self.adv_layer(out).reshape(-1, 1).squeeze(1)


def make_grid(tensor, nrow=8, padding=2):
    nmaps = tensor.shape[0]
    xmaps = min(nrow, nmaps)
    ymaps = math.ceil(float(nmaps) / xmaps)
    height, width = int(tensor.shape[2] + padding), int(tensor.shape[3] + padding)
    grid = ht.zeros((tensor.shape[1], height * ymaps + padding, width * xmaps + padding))
    for k, image in enumerate(tensor):
        y, x = divmod(k, xmaps)
        top, left = y * height + padding, x * width + padding
        grid[:, top : (y + 1) * height, left : (x + 1) * width] = image
    return grid


def d_loss(netD, real, fake, labels):
    label = ht.full((real.shape[0],), real_label, dtype=real.dtype)
    output = netD(real, labels)
    errD_real = nn.binary_cross_entropy(output, label)
    errD_fake = nn.binary_cross_entropy(netD(fake, labels), ht.full_like(label, fake_label))
    return errD_real + errD_fake, {"D_x": nn.sigmoid(output).mean()}


def g_loss(netG, netD, noise, labels):
    return nn.softplus(-netD(netG(noise, labels), labels)).mean()


def main():
    netG, netD = Generator(), Discriminator()
    for net in (netG, netD):
        weights_init(net.main)
    optimizerD = ht.optim.Adam(lr=0.0002, betas=(0.5, 0.999))
    optimizerG = ht.optim.Adam(lr=0.0002, betas=(0.5, 0.999))
    images = np.random.uniform(-1, 1, (8, *img_shape)).astype("float32")
    classes = np.random.randint(0, n_classes, 8)

    for start in range(0, len(images), batch_size):
        real, labels = (ht.asarray(a[start : start + batch_size]) for a in (images, classes))
        noise = ht.random.normal((real.shape[0], nz))
        fake = ht.stop_gradient(netG(noise, labels))
        (errD, stats), grads = ht.value_and_grad(d_loss, has_aux=True)(netD, real, fake, labels)
        optimizerD.step(netD, grads)
        optimizerG.step(netG, ht.grad(g_loss)(netG, netD, noise, labels))
        print(f"Loss_D: {errD.item():.4f} D(x): {stats['D_x'].item():.4f}")

    fake = netG.eval()(ht.random.normal((n_classes, nz)), ht.arange(n_classes))
    print(np.transpose(make_grid(fake, nrow=4).numpy(), (1, 2, 0)).shape)


if __name__ == "__main__":
    main()
