from pathlib import Path

ONE = {"grid": 1, "block": 1}


async def set_up(device, name=None, **options):
    """The kernels, an empty graph, and one int."""
    module = await device.compile(Path(__file__).with_name("kernels.cu"), **options)
    return module, device.create_graph(name), await device.zeros(1, "i4")


async def value(buffer):
    return (await buffer.device.queue.read(buffer)).item()
