"""The keys of the quantities and the facts that the index has about a host.

Every quantity is an upper bound, so no filter loses a fit.
"""

from collections.abc import Hashable

# A quantity's key is (class, type, scope), where a type of None means any. A scope is one of these three,
# or the position of a NUMA node among its host's, for the free units on that node.
ON_HOST = "host"  # The free units of the whole host.
ON_ONE_DEVICE = "device"  # The most free units that any one device has.
FREE_SHARE = "room"  # The sum of the free parts of the devices that offer the class. See `PARTS_PER_DEVICE`.
PARTS_PER_DEVICE = 16
DEVICE_COUNT = "devices"  # With a model, in place of class and type: how many of its devices a host has.
NAME = "name"  # This key stands alone. It is the host's name as a number, which breaks ties.

# A fact is (family, value). Each comment gives what a family is joined with, if anything, and its values.
HOST_TRAIT = "host trait"  # A trait of the host.
HOST_ATTRIBUTE_NAME = "host has"  # The name of an attribute of the host.
HOST_ATTRIBUTE = "host attribute"  # With an attribute's name: its value.
NUMA_NODE_COUNT = "nodes"  # How many NUMA nodes the host has, if it has several.
OFFERS = "offers"  # With a class: a type that is offered, or None for any.
UNIT_KIND = "kinds"  # The class, the type and the product of something that is offered.
MODEL = "model"  # The model of a device that offers something.
SHAPE = "shape"  # A digest of the host's shape.
CORE_SIZE = "core size"  # A number of threads in which the host's `PCPU` comes.
WITHHELD = "withheld"  # With a class and a type: the code of a reason why some of it takes no new claim.
ROOT = "root"  # The uuid of the root provider.
MACHINE = "machine"  # The fingerprint of the machine.
AGENT = "agent"  # The state of the agent.
DEDICATED = "dedicated"  # A project that the host is dedicated to, and True if there is any.
KEPT = "kept"  # For any provider, whether something on it is kept for the queue.
BOOKED = "booked"  # A booking's owner, and True. With its kind: a class that it has, or None for a window.
SICK = "sick"  # True, if the host has a device that is sick or missing.
TREE_TRAIT = "tree trait"  # A trait that Placement sees on any provider of the host.
TREE_AGGREGATE = "tree aggregate"  # An aggregate of any provider of the host.
FREE_MODEL = "free model"  # The model of a device that has something free.
FREE_TRAITS = "free traits"  # With a class: all the traits of a device or pool that has some of it free.
FREE_ATTRIBUTE = "free attribute"  # With a class and an attribute's name: its value on a free unit.
FREE_ON_DEVICE = (
    "hole"  # With a class and a type: whether a device that has some free is idle, and its free units.
)

Fact = tuple[Hashable, Hashable]
