"""The emulator notices the faults that it is there to catch, and gets instructions right."""

import numpy as np
import pytest

from xpnet.compiler.cuda.plan import Wave


@pytest.fixture
def run(computer, cupy):
    """Return a function that runs statements in two blocks, on 256 floats each."""

    def run(statements, times=1):
        body = f"""extern "C" __global__ void wave(float* address) {{
          extern __shared__ __align__(16) char shared[];
          const Array<float, 512> x{{address, 0}}, s{{(float*)shared, 0}};
          const Index t = threadIdx.x, i = blockIdx.x * THREADS + t;
          {statements}
        }}"""
        source = Wave("", body, ("common.cuh",), False, 2, 1024, ()).source
        kernel, results = cupy.RawKernel(source, "wave", ("--std=c++17", "-DCHECK_ACCESSES")), []
        for _ in range(times):
            x = cupy.zeros(1024, "float32")
            kernel((2,), (256,), (x,), shared_mem=1024)
            results.append(x[:512].get())
        return np.stack(results)

    yield run
    computer.fault = None


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("x.at<1>(i + 1)[0] = 1;", "trap"),
        ("x.at<4>(1)[0] = 1;", "trap"),
        ("*(float4*)(address + t) = {1, 2, 3, 4};", "misaligned"),
        ("address[i + (1ull << 44)] = 1;", "outside every allocation"),
        ("if (t) __syncthreads();", "barrier that others skip"),
        ("shared[1024] = 0;", "shared memory"),
    ],
)
def test_a_fault_is_reported_and_spoils_later_calls(run, cupy, statements, message):
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match=message):
        run(statements)
    with pytest.raises(RuntimeError, match=message):
        cupy.ones(3).get()


@pytest.mark.parametrize("writer", [0, 255])
def test_a_missing_barrier_shows_in_one_of_the_two_orders(run, writer):
    racy = f"s.at<1>(t)[0] = 1; __syncwarp(); x.at<1>(i) = s.at<1>({writer});"
    assert sorted(np.isnan(run(racy, times=2)).any(axis=1)) == [False, True]
    assert (run(racy.replace("syncwarp", "syncthreads"), times=2) == 1).all()


def test_a_race_between_blocks_shows_too(run):
    assert sorted(run("x.at<1>(t)[0] = blockIdx.x;", times=2)[:, 0]) == [0, 1]


def test_an_asynchronous_copy_lands_only_when_it_is_awaited(run):
    copy = """asm volatile("cp.async.ca.shared.global [%0], [%1], 4, 4;" ::
                  "r"(u32(__cvta_generic_to_shared(shared + 4 * t))), "l"(address + i));
              asm volatile("cp.async.commit_group;");
              asm volatile("cp.async.wait_group LEFT;" ::: "memory");
              x.at<1>(i)[0] = s.at<1>(t)[0] + 1;"""
    assert np.isnan(run(copy.replace("LEFT", "1"))).all()
    assert (run(copy.replace("LEFT", "0")) == 1).all()


def test_a_predicate_may_be_written_as_minus_one(run):
    flip = """int odd; asm("{.reg .pred p; setp.eq.u32 p, %1, 0; xor.pred p, p, -1;"
                           "selp.u32 %0, 1, 0, p;}" : "=r"(odd) : "r"(t % 2));
              x.at<1>(i)[0] = odd;"""
    np.testing.assert_array_equal(run(flip)[0], np.arange(512) % 2)


def test_an_unknown_instruction_is_named(run):
    with pytest.raises(RuntimeError, match=r"lacks the PTX instruction 'nanosleep"):
        run("__nanosleep(t);")


def test_new_memory_holds_nan_even_when_the_pool_hands_it_out_again(computer, cupy):
    cupy.ones(100, "float32").get()
    assert np.isnan(cupy.empty(100, "float32").get()).all()


def test_a_stream_that_is_not_waited_for_has_done_nothing(computer, cupy):
    x = cupy.zeros(4, "float32")
    x.get()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x += 1
    assert x.get().tolist() == [0] * 4
    cupy.cuda.get_current_stream().wait_event(stream.record())
    assert x.get().tolist() == [1] * 4
