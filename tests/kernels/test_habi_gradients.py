"""Each stage of Habi's learning, beside the same loss under PyTorch's autograd."""

import numpy as np
import pytest

from kernels.habi import online
from kernels.habi.networks import Networks
from kernels.habi.passes import through_sigmoid
from strategies.habi.study import study_of
from tests.helpers import block_of, habi, trending
from tests.kernels.torch_twins import assert_close, run, torch, variable

SIZES = {"latent": 5, "candidates": 7, "width": 24}


def begun(device, steps=30, **keys):
    strategy = habi(policy=SIZES | keys)
    study = study_of(strategy.policy, block_of(strategy, trending(900)), device, seed=1)
    trainer, networks = study.trainer, study.networks
    again = device.capture(trainer.step)
    for _ in range(steps):
        again()
    return trainer, networks


class Twin:
    def __init__(self, device, networks):
        self.device, self.layouts = device, Networks(*(each.layout for each in networks))
        self.weights = Networks(*(variable(device.to_host(each.weights)[0]) for each in networks))

    def tensor(self, array):
        return torch.tensor(self.device.to_host(array)).double()

    def run(self, name, inputs, added=0):
        return run(getattr(self.layouts, name), getattr(self.weights, name), inputs, added)

    def observations(self, batch):
        return self.tensor(batch.observations)[0, :, : batch.width]

    def propose(self, code, actor):
        mean, log_variance = code[:, None].chunk(2, 2)
        noise = self.tensor(actor.noise).reshape(len(code), -1, mean.shape[2])
        return self.run("decoder", mean + (log_variance / 2).exp() * noise).sigmoid()

    def value(self, code, actions):
        return self.run("critic", actions, self.run("context", code)[:, None])[..., 0]

    def kl(self, posterior, prior):
        q, p = (
            torch.distributions.Normal(mean, (log_variance / 2).exp())
            for mean, log_variance in (posterior.chunk(2, 1), prior.chunk(2, 1))
        )
        return torch.distributions.kl_divergence(q, p).sum(1).mean()

    def check(self, **gradients):
        for name, ours in gradients.items():
            assert_close(self.device.to_host(ours.values)[0], getattr(self.weights, name).grad, self.device)


@pytest.mark.parametrize("critic_on", ["prior", "posterior"])
def test_cloning_and_the_offline_critic(device, critic_on):
    trainer, networks = begun(device, offline={"critic_on": critic_on})
    trainer.find_gradients()
    twin = Twin(device, networks)
    seen = twin.observations(trainer.batch)
    labels = twin.tensor(trainer.posterior.inputs)[0, :, trainer.batch.width :][:, :6]
    prior, posterior = twin.run("prior", seen), twin.run("posterior", torch.cat([seen, labels], 1))
    kl, beta = twin.kl(posterior, prior), twin.tensor(trainer.beta)[0].exp()
    reconstruction = ((twin.propose(posterior, trainer.clone) - labels[:, None]) ** 2).mean()
    code = (prior if critic_on == "prior" else posterior).detach()
    values = twin.value(code, twin.propose(code, trainer.critic_pass.actor).detach())
    critic_error = ((values.ravel() - twin.tensor(trainer.outcomes)) ** 2).mean()

    only_kl = torch.autograd.grad(beta * kl, twin.weights.prior, retain_graph=True)[0]
    assert_close(device.to_host(trainer.gradients.prior.values)[0], only_kl, device)  # the prior gets nothing else
    (reconstruction + beta * kl + critic_error).backward()
    twin.check(**trainer.gradients._asdict())
    expected = {"reconstruction_error": reconstruction, "kl": kl, "beta": beta, "critic_error": critic_error}
    assert {key: trainer.diagnostics()[key] for key in expected} == pytest.approx(
        {k: v.item() for k, v in expected.items()}, rel=0.02
    )


def stage(kind, device, **keys):
    trainer, networks = begun(device, **keys)
    return kind(device, networks, trainer.data, online.OnlineParams(batch=9, candidates=7, rate=0.01, seed=3)), networks


def test_the_online_critic_learns_from_target_copies(device):
    critic, networks = stage(online.CriticStage, device)
    critic.refresh()
    copies = Twin(device, networks)
    for _ in range(5):
        critic.step()
    critic.find_gradients()
    code = copies.run("prior", copies.tensor(critic.after.observations)[0, :, : critic.batch.width])
    best = copies.value(code, copies.propose(code, critic.next_critic_pass.actor)).max(1).values
    targets = (copies.tensor(critic.after.rewards) + 0.3 * best).detach()
    assert_close(device.to_host(critic.targets), targets, device)

    twin = Twin(device, networks)
    code = twin.run("prior", twin.observations(critic.batch)).detach()
    ((twin.value(code, twin.propose(code, critic.critic_pass.actor).detach()).ravel() - targets) ** 2).mean().backward()
    twin.check(context=critic.gradients[0], critic=critic.gradients[1])


@pytest.mark.parametrize(("done", "expected"), [(0, 5), (1, 2)])
def test_a_reward_of_2_and_a_best_value_of_6(device, done, expected):
    values, out = device.to_device(np.float32([[[-1], [6], [3]]])), device.to_device(np.zeros(1, np.float32))
    device.parallel_for(
        online.bootstrap,
        (1, 1, 1),
        (device.to_device(np.float32([2])), device.to_device(np.float32([done]))),
        values,
        0.5,
        out,
    )
    assert device.to_host(out)[0] == expected


def test_the_policy_step_adds_both_paths_and_leaves_the_critic_frozen(device):
    policy, networks = stage(online.PolicyStage, device)
    policy.find_gradients()
    twin = Twin(device, networks)
    code = twin.run("prior", twin.observations(policy.batch))
    actions = twin.propose(code, policy.critic_pass.actor)
    count = actions[..., 0].numel()
    actions.register_hook(lambda loss_slope: -((actions - count * loss_slope).clamp(0, 1) - actions) / count)  # the cut

    paths = [-twin.value(*pair).mean() for pair in ((code.detach(), actions), (code, actions.detach()))]
    by_actions, directly = (torch.autograd.grad(path, twin.weights.prior, retain_graph=True)[0] for path in paths)
    assert (
        min(by_actions.norm(), directly.norm()) > 0.01 * (by_actions + directly).norm()
    )  # leaving either out would show
    (-twin.value(code, actions).mean()).backward()
    twin.check(prior=policy.gradients[0], decoder=policy.gradients[1])

    policy.adam.step(lambda: None)
    moved = {
        name
        for name, each in networks._asdict().items()
        if (twin.tensor(each.weights)[0] != getattr(twin.weights, name)).any()
    }
    assert moved == {"prior", "decoder"}


@pytest.mark.parametrize(("signal", "cut"), [(0.1, 0.1), (5, 0.2), (-5, -0.8), (-0.3, -0.3)])
def test_a_sigmoids_signal_is_cut_to_what_it_can_reach(signal, cut):
    assert through_sigmoid(signal, 0.8) == pytest.approx(cut * 0.8 * 0.2)


@pytest.mark.parametrize("target", [0.3, 1.0])
def test_beta_brings_the_kl_to_its_target(device, target):
    trainer, _ = begun(device, steps=500, offline={"kl_target": target, "rate": 0.005, "batch": 256, "sparsity": 0.015})
    assert trainer.diagnostics()["kl"] == pytest.approx(target, rel=0.2)


def test_one_unknown_outcome_drops_the_batch(device):
    trainer, networks = begun(device)
    before, beta = [device.to_host(each.weights) for each in networks], device.to_host(trainer.beta)
    trainer.data = trainer.data._replace(env=trainer.data.env._replace(horizon=400))  # past the last bar, for some
    trainer.step()
    assert 0 < np.isnan(device.to_host(trainer.outcomes)).mean() < 1
    assert all((device.to_host(each.weights) == old).all() for each, old in zip(networks, before, strict=True))
    assert (device.to_host(trainer.beta) == beta).all()
    assert device.to_host(trainer.adam.state.counts).tolist() == [[30, 1]]
