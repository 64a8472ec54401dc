"""Output in the shape of perftest's, with figures of a test's choosing."""

RULE = "-" * 87
_ABOUT = [RULE, "    RDMA_Write Test", " Number of qps   : 4\t\tTransport type : IB", RULE]


def table(heading, *rows):
    return "\n".join([*_ABOUT, f" #bytes     #iterations    {heading}", *rows, RULE, ""])


def bandwidth(average, *, size=1 << 20, iterations=1000, unit="Gb"):
    heading = f"BW peak[{unit}/sec]    BW average[{unit}/sec]   MsgRate[Mpps]"
    return table(heading, f" {size}    {iterations}     0.00     {average}\t\t   0.046000")


def latency(microseconds, *, size=8, iterations=1000):
    return table("t_avg[usec]    tps average", f" {size}   {iterations}   {microseconds}   9.00  ")


def before_its_row(output):
    """What a run has printed when its writes fail."""
    return "".join(output.splitlines(keepends=True)[:-2])
