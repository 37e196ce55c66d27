from examples import similarity_as_a_loss


def test_following_the_gradient_raises_the_similarity(trained_run, scenes, capsys):
    similarity_as_a_loss.main(trained_run, scenes / "00.png", scenes / "02.png")
    similarities = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert similarities[-1] > similarities[0] + 0.1
