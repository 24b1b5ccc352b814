import resource


def test_serve_takes_all_the_descriptors_that_it_may(serve):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    served = serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard)))
    assert resource.prlimit(served.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)
