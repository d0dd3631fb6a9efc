"""Made-up photos' rows and places, as YFCC100M has them."""

from dlwl_d2.mining.download import image_path
from dlwl_d2.mining.metadata import COLUMNS, image_key


def url_of(photo_id):
    return f"http://farm1.staticflickr.com/1/{photo_id}_0a1b2c3d4e.jpg"


def key_of(photo_id):
    return image_key(url_of(photo_id).encode())


def path_of(photo_id):
    return image_path(key_of(photo_id))


def row(photo_id, tags, **more):
    cells = {
        "photoid": str(photo_id),
        "unickname": f"user+{photo_id}",
        "usertags": tags,
        "pageurl": f"http://www.flickr.com/photos/1@N00/{photo_id}/",
        "downloadurl": url_of(photo_id),
        "licensename": "Attribution License",
        "licenseurl": "http://creativecommons.org/licenses/by/2.0/",
        "marker": "0",
        **more,
    }
    return "\t".join(cells.get(name, "") for name in COLUMNS[23]) + "\n"
