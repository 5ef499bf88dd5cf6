"""What `duplicates` says of a folder, and above all what it never advises."""

import io
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from sample_pictures import photo, save_photos, save_raw, whole_photo

import evohash
from evohash.pictures import confirming, describing, duplicates, loading, remembering
from evohash.pictures.describing import describe_listing, make_recipe
from evohash.pictures.file_tags import file_tags
from evohash.pictures.fitting import fit_on_features
from evohash.pictures.folders import list_files
from evohash.pictures.glances import TURNS, Glance, layout_turns, turned


@pytest.fixture(scope="module")
def hasher(tmp_path_factory):
    table = describe_listing(list_files([save_photos(tmp_path_factory.mktemp("three"), range(3))]), make_recipe())
    return fit_on_features(evohash.make_hasher("lsh", metric="cosine", random_state=0), table.vectors, table.recipe)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


@pytest.fixture
def photos(hasher, tmp_path):
    evohash.Collection.create(tmp_path / "db", hasher).close()
    with evohash.PictureCollection.open(tmp_path / "db", writable=True) as photos:
        yield photos


@pytest.fixture
def advice(photos, folder):
    """Each file that is in a group, by name, after checking what must hold for all advice."""

    def find(*others):
        photos.update([folder, *others])
        groups = photos.duplicates()
        for group in groups:
            kept = {copy.id for copy in group if copy.keep}
            assert (group[0].kind, group[0].keep) == ("best", True)
            assert all(copy.keep or copy.kind.startswith("same") for copy in group)
            assert all(copy.copy_of in kept - {copy.id} for copy in group[1:])
        return {Path(copy).name: copy for group in groups for copy in group}

    return find


@pytest.fixture
def decoded(monkeypatch):
    names, load = [], loading.load_picture
    for module in (describing, confirming):
        monkeypatch.setattr(module, "load_picture", lambda path, side: names.append(path.name) or load(path, side))
    return names


def save_old(image, path, **options):
    image.save(path, quality=92, **options)
    os.utime(path, (1e9, 1e9))


def dropped(advice):
    return sorted(name for name, copy in advice.items() if not copy.keep)


def written_on(image, text, size, place=(300, 60)):
    image = image.copy()
    ImageDraw.Draw(image).text(place, text, "red", ImageFont.load_default(size))
    return image


def compressed(image, quality, format="JPEG"):
    image.save(file := io.BytesIO(), format, quality=quality)
    return Image.open(file)


def test_a_turned_layout_is_that_of_the_turned_picture():
    pixels = np.asarray(photo(2))
    layouts = np.array([Glance.at(Image.fromarray(turned(pixels, turn))).layouts()[0] for turn in TURNS])
    likeness = layouts[0][layout_turns()] @ layouts.T
    assert likeness.argmax(axis=1).tolist() == list(TURNS) and likeness.diagonal().min() > 0.98


def test_lesser_copies_can_go_and_turned_ones_stay(advice, folder):
    save_photos(folder, [1, 3, 5])
    save_old(image := photo(6), folder / "original.jpg")
    for turn in Image.Transpose:
        image.transpose(turn).save(folder / f"{turn.name}.jpg", quality=90)
    image.transpose(Image.Transpose.ROTATE_90).resize((101, 105)).save(folder / "small and turned.jpg", quality=90)
    image.resize((105, 101)).save(folder / "small.png")
    image.save(folder / "rough.jpg", quality=50)
    shutil.copy(folder / "original.jpg", folder / "again.jpg")

    found = advice()

    assert len(found) == 12 and dropped(found) == ["again.jpg", "rough.jpg", "small and turned.jpg", "small.png"]
    assert found["small and turned.jpg"].copy_of == found["ROTATE_90.jpg"].id
    assert (found["again.jpg"].kind, found["again.jpg"].frees) == ("same bytes", (folder / "again.jpg").stat().st_size)
    changes = [found[name].changes for name in ("ROTATE_90.jpg", "ROTATE_180.jpg", "TRANSPOSE.jpg", "small.png")]
    assert changes == [("turned",), ("turned",), ("mirrored",), ("resized",)]


def test_an_edit_is_never_named_after_a_file_that_can_go(advice, folder):
    save_old(image := whole_photo(0), folder / "original.jpg")
    ImageOps.mirror(image).save(folder / "mirrored.jpg", quality=90)
    image.save(folder / "rough.jpg", quality=60)
    Image.open(folder / "rough.jpg").filter(ImageFilter.UnsharpMask(1, 150, 0)).save(
        folder / "retouched.jpg", quality=92
    )
    assert len(found := advice()) == 4 and dropped(found) == ["rough.jpg"]


def test_a_crop_of_a_plain_background_is_not_the_best(advice, folder):
    (scene := Image.new("RGB", (600, 500), "navy")).paste(photo(2), (200, 150))
    save_old(scene, folder / "original.jpg")
    scene.crop((60, 50, 540, 450)).save(folder / "crop.jpg", quality=92)
    assert {name: copy.changes for name, copy in advice().items()} == {"original.jpg": (), "crop.jpg": ("cropped",)}


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize(("noise", "goes"), [(0, ["copy.jpg"]), (4, []), (8, [])])
def test_an_original_outlasts_a_larger_and_older_jpeg_of_it(advice, folder, number, noise, goes):
    whole_photo(number).save(folder / "original.jpg", quality=75)
    pixels = np.random.default_rng(0).normal(np.asarray(Image.open(folder / "original.jpg")), noise)
    save_old(Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)), folder / "copy.jpg")
    assert dropped(advice()) == goes


EDITS = {
    "cropped": lambda image: image.crop((60, 30, 580, 400)),
    "cropped by a sliver": lambda image: image.crop((6, 4, 640, 427)),
    "cropped and enlarged": lambda image: image.resize((960, 640), box=(9, 6, 640, 427)),
    "marked": lambda image: written_on(image, "SAMPLE", 40),
    "marked with a small date": lambda image: written_on(image, "1/2/03", 10),
    "recoloured": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "recoloured by a tenth": lambda image: ImageEnhance.Color(image).enhance(1.1),
    "recoloured paler": lambda image: ImageEnhance.Color(image).enhance(0.9),
    "recoloured warmer": lambda image: image.convert("RGB", (1.015, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0.985, 0)),
    "recoloured to grey": lambda image: image.convert("L"),
    "bordered": lambda image: ImageOps.expand(image, 30, "navy"),
    "stretched": lambda image: image.resize((640, 500)),
    "tilted": lambda image: image.rotate(3, Image.Resampling.BICUBIC),
    "retouched": lambda image: image.filter(ImageFilter.UnsharpMask(1, 150, 0)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_named_and_both_stay(advice, folder, edit):
    save_old(whole_photo(0), folder / "original.jpg")
    EDITS[edit](whole_photo(0)).save(folder / "edit.jpg", quality=92)
    found = advice()
    assert (found["original.jpg"].kind, found["edit.jpg"].kind, dropped(found)) == ("best", "edited", [])
    assert edit.split()[0] in found["edit.jpg"].changes


def test_the_copy_of_an_edit_can_go_for_that_edit(advice, folder):
    whole_photo(0).save(folder / "original.jpg")
    (crop := EDITS["cropped"](whole_photo(0))).save(folder / "crop.jpg")
    crop.resize((260, 185)).save(folder / "small crop.jpg")
    found = advice()
    assert (dropped(found), found["small crop.jpg"].copy_of) == (["small crop.jpg"], found["crop.jpg"].id)


WORSE_BUT_LARGER = {
    "thumbnail.jpg": lambda image: image.resize((213, 142)).resize((960, 640)),
    "rough.png": lambda image: compressed(image, 30),
    "blurred.png": lambda image: image.filter(ImageFilter.GaussianBlur(0.8)),
    "smooth.png": lambda image: compressed(image, 60, "WEBP"),
    "saved twice.jpg": lambda image: compressed(image, 65),
    "doubled.jpg": lambda image: image.resize((1280, 854), Image.Resampling.LANCZOS),
}


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("name", WORSE_BUT_LARGER)
def test_a_larger_file_with_less_detail_replaces_nothing(advice, folder, name, number):
    whole_photo(number).save(folder / "original.jpg", quality=92)
    WORSE_BUT_LARGER[name](whole_photo(number)).save(folder / name, quality=100)
    os.utime(folder / ("original.jpg" if name == "doubled.jpg" else name), (1e9, 1e9))
    assert "original.jpg" not in dropped(advice())


@pytest.mark.parametrize(("source", "copy"), [("jpg", "png"), ("heic", "jpg")])
def test_a_conversion_to_a_larger_format_is_the_one_to_go(advice, folder, source, copy):
    if source == "heic":
        pillow_heif.from_pillow(photo(2)).save(folder / "source.heic", quality=50)
    else:
        photo(2).save(folder / "source.jpg")
    save_old(loading.load_picture(folder / f"source.{source}", 999).image, folder / f"copy.{copy}")
    assert dropped(advice()) == [f"copy.{copy}"]


def exif_with(group, tag, value):
    exif = Image.Exif()
    (exif.get_ifd(group) if group else exif)[tag] = value
    return exif


def test_a_copy_with_a_place_words_or_a_profile_of_its_own_stays(advice, folder):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    stay = {
        "place": {"exif": exif_with(0x8825, 2, (48.0, 8.0, 0.0))},
        "caption": {"exif": exif_with(0, 0x010E, "Grandmother's garden")},
        "other caption": {"exif": exif_with(0, 0x010E, "June")},
        "keywords": {"xmp": b"<dc:subject><rdf:Bag><rdf:li>garden</rdf:li></rdf:Bag></dc:subject>"},
        "rating": {"xmp": b'<rdf:Description xmp:Rating="5"/>'},
        "wide": {"icc_profile": profile.replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))},
    }
    go = {"plain": {}, "blank": {"exif": exif_with(0, 0x010E, "    ")}, "srgb": {"icc_profile": profile}}
    for name, options in (stay | go).items():
        photo(2).save(folder / f"{name}.jpg", **options)
    assert dropped(advice()) == sorted(f"{name}.jpg" for name in go)


def test_a_copy_goes_for_the_file_that_holds_what_it_holds(advice, folder):
    photo(2).save(folder / "original.jpg", quality=95)
    for name, quality in (("labelled", 85), ("labelled and rough", 60)):
        photo(2).save(folder / f"{name}.jpg", quality=quality, comment="Grandmother")
    found = advice()
    assert found["labelled.jpg"].kept_because == "it has a caption or comment"
    assert (dropped(found), found["labelled and rough.jpg"].copy_of) == (
        ["labelled and rough.jpg"],
        found["labelled.jpg"].id,
    )


def test_of_two_equal_transparent_pictures_one_can_go(advice, folder):
    for name, alpha, level in (("a", 200, 1), ("b", 200, 9), ("clearer", 199, 9)):
        (image := photo(2)).putalpha(
            Image.linear_gradient("L").resize(image.size).point(lambda x, top=alpha: max(x, top))
        )
        image.save(folder / f"{name}.png", compress_level=level)
    assert dropped(advice()) in (["a.png"], ["b.png"])


COMPANIONS = [
    "IMG_1.MOV",
    "img_1.xmp",
    "IMG_1.JPG.xmp",
    "IMG_1_01.JPG.xmp",
    "IMG_O1.AAE",
    "IMG_1_HEVC.MOV",
    "IMG_1.WAV",
]
COMPANIONS += ["IMG_1.JPG.supplemental-metadata.json", "._IMG_1.JPG", ".picasa.ini", ".comments/IMG_1.JPG.xml"]


def test_a_file_with_a_companion_stays_unless_the_other_has_it_too(advice, photos, folder):
    def place(name, files):
        (folder / name / ".comments").mkdir(parents=True)
        photo(2).save(folder / name / "IMG_1.JPG")
        for file, text in files.items():
            (folder / name / file).write_text(f"[IMG_1.JPG] {text}")
        return str(folder / name / "IMG_1.JPG")

    bare = place("bare", {"IMG_10.MOV": "", "IMG_1.2.xmp": "", "IMG_1.PNG.xmp": ""})
    first, *others = (place(str(number), {file: number}) for number, file in enumerate(COMPANIONS))
    again, changed = place("same film", {"IMG_1.MOV": 0}), place("other film", {"IMG_1.MOV": 1})
    advice()
    found = {copy.id: copy for copy in photos.duplicates()[0]}
    assert found[first].kind == "best" and {id for id in found if not found[id].keep} == {bare, again}
    assert [found[id].kept_because for id in (others[0], changed)] == [
        "img_1.xmp belongs to it",
        "IMG_1.MOV belongs to it",
    ]

    Path(bare).with_suffix(".xmp").write_text("rated since")
    assert [copy.id for copy in photos.duplicates()[0] if not copy.keep] == [again]


def test_a_file_stays_for_the_tags_of_a_file_manager(advice, photos, folder):
    tags = {"user.xdg.tags": b"holiday", "user.rating": b"", "user.xdg.origin.url": b"somewhere"}
    folder.mkdir(exist_ok=True)
    for name, value in tags.items():
        photo(2).save(folder / f"{name}.jpg")
        try:
            os.setxattr(folder / f"{name}.jpg", name, value)
        except (AttributeError, OSError):
            pytest.skip("needs Linux, and a disk with extended attributes")
    advice()
    [[best, *others]] = photos.duplicates()
    assert file_tags(folder / "user.xdg.tags.jpg") == {("user.xdg.tags", b"holiday")}
    assert [Path(copy).name for copy in (best, *others) if not copy.keep] == ["user.xdg.origin.url.jpg"]
    assert "it has tags in the file system" in [copy.kept_because for copy in others]


def test_tags_that_cannot_be_read_are_not_taken_for_none(tmp_path):
    (tmp_path / "plain.jpg").touch()
    assert file_tags(tmp_path / "plain.jpg") == set()
    if os.name == "posix":
        with pytest.raises(OSError):
            file_tags(tmp_path / "gone.jpg")


@pytest.mark.parametrize("name", ["Photos Library.photoslibrary", "iPhoto Library.photolibrary", "Old.APLIBRARY"])
def test_a_library_is_passed_over_also_if_it_was_taken_in(advice, photos, folder, name):
    inside = save_photos(folder / name / "originals", [2])
    shutil.copy(inside / "2.jpg", inside / "again.jpg")
    shutil.copy(inside / "2.jpg", folder / "mine.jpg")
    assert photos.update(folder).skipped == {str(folder / name): "a program's own library"}
    (folder / "link").symlink_to(inside)
    with pytest.warns(UserWarning, match="own library: 4 pictures"):
        photos.update(inside)
        assert advice() == {}


def test_documents_with_one_first_page_both_stay(advice, folder):
    for number in (3, 4):
        for suffix in ("tif", "gif"):
            photo(2).save(folder / f"{number}.{suffix}", save_all=True, append_images=[photo(number)])
    shutil.copy(folder / "3.tif", folder / "3 again.tif")
    assert dropped(advice()) == ["3 again.tif"]


@pytest.mark.slow
def test_a_small_spot_counts_in_a_large_photo(advice, folder):
    (image := whole_photo(0).resize((6000, 4000))).save(folder / "original.jpg", quality=92)
    image.paste(ImageEnhance.Brightness(image.crop((3000, 2500, 3004, 2504))).enhance(0.5), (3000, 2500))
    image.save(folder / "retouched.jpg", quality=92)
    assert [copy.keep for copy in advice().values()] == [True, True]


def test_a_file_with_more_than_its_picture_stays(advice, folder):
    image, dated = photo(2), Image.Exif()
    image.resize((420, 406), Image.Resampling.LANCZOS).save(folder / "large.png")
    dated.get_ifd(0x8769)[0x9003] = "2020:01:02 03:04:05"
    image.save(folder / "dated.jpg", quality=90, exif=dated)
    image.save(folder / "animated.webp", save_all=True, append_images=[photo(3)], quality=95)
    image.save(folder / "motion.jpg", quality=90, xmp=b'<x GCamera:MotionPhoto="1"/>')
    image.putalpha(254)
    image.save(folder / "clear.png")
    assert {name: copy.kept_because for name, copy in advice().items()} == {
        "large.png": None,
        "dated.jpg": "it has the camera's data",
        "animated.webp": "it has more frames",
        "motion.jpg": "it has a video",
        "clear.png": "it has transparency",
    }


def test_a_raw_file_is_developed_and_never_gives_way_to_a_jpeg(advice, folder):
    save_raw(folder / "shot.dng", whole_photo(0))
    picture = loading.load_picture(folder / "shot.dng", 1000)
    assert (picture.width, picture.height, picture.extra) == (640, 427, loading.RAW)
    picture.image.resize((1280, 854)).save(folder / "export.jpg", quality=95)
    found = advice()
    assert (found["shot.dng"].kind, len(found), dropped(found)) == ("best", 2, [])


def test_without_rawpy_a_raw_file_is_skipped_until_it_is_there(photos, folder, monkeypatch):
    save_raw(folder / "shot.tif", photo(0))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "rawpy", None)
        assert "'raw' extra" in photos.update(folder).skipped[str(folder / "shot.tif")]
    assert photos.update(folder).new == 1


def test_two_shots_of_one_scene_are_no_copies(advice, folder):
    scene, bird, rng = whole_photo(0), photo(3).resize((50, 50)), np.random.default_rng(0)
    for name, box, place in [
        ("a", (0, 0, 600, 400), (100, 250)),
        ("moved", (0, 0, 600, 400), (130, 260)),
        ("panned", (35, 20, 635, 420), (300, 100)),
    ]:
        (shot := scene.crop(box)).paste(bird, place)
        Image.fromarray(np.clip(rng.normal(np.asarray(shot), 2), 0, 255).astype(np.uint8)).save(folder / f"{name}.jpg")
    for second in (1, 2):  # from a tripod, so that only the camera's clock tells
        (exif := Image.Exif()).get_ifd(0x8769)[0x9003] = f"2020:01:02 03:04:0{second}"
        whole_photo(1).save(folder / f"{second}.jpg", quality=90 + second, exif=exif)
    assert advice() == {}


def test_a_frame_that_has_moved_by_two_pixels_is_another_shot(advice, folder):
    for left in (0, 2):
        whole_photo(0).crop((left, 0, left + 630, 420)).save(folder / f"{left}.jpg", quality=92)
    assert advice() == {}


def page(seed, heading=""):
    rng, image, font = np.random.default_rng(seed), Image.new("L", (600, 800), 255), ImageFont.load_default(13)
    for top in range(80, 740, 40):
        ImageDraw.Draw(image).text((50, top), "".join(rng.choice(list("etaoinshr  "), 80)), 20, font)
    ImageDraw.Draw(image).text((400, 40), heading, 20, font)
    return image


def test_pages_differ_by_one_character(advice, folder):
    for seed in range(3):
        page(seed).save(folder / f"text {seed}.png")
    for number in "3689":
        page(0, f"No. 41{number}").save(folder / f"invoice {number}.{'png' if number < '7' else 'jpg'}", quality=85)
    assert advice() == {}


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_a_lossless_page_is_kept_though_its_jpeg_is_larger(advice, folder, suffix):
    for seed in range(3):
        page(seed, "No. 416").save(folder / f"{seed}.{suffix}", lossless=True)
    page(0, "No. 416").save(folder / "copy.jpg", quality=85)
    page(0, "No. 418").save(folder / "other.jpg", quality=85)
    assert {name: copy.kind for name, copy in advice().items()} == {f"0.{suffix}": "best", "copy.jpg": "same picture"}


def test_links_are_marked_and_free_nothing(advice, folder, tmp_path):
    save_old(photo(2), folder / "a.jpg")
    os.link(folder / "a.jpg", folder / "hard.jpg")
    (tmp_path / "album").mkdir()
    (tmp_path / "album/0.jpg").symlink_to(folder / "a.jpg")
    shutil.copy(folder / "a.jpg", folder / "backed up.jpg")
    os.link(folder / "backed up.jpg", tmp_path / "snapshot")
    shutil.copy(folder / "a.jpg", folder / "linked to.jpg")
    (tmp_path / "album/1.jpg").symlink_to(folder / "linked to.jpg")
    assert {name: (copy.kind, copy.keep, copy.frees) for name, copy in advice(tmp_path / "album").items()} == {
        "a.jpg": ("best", True, 0),
        "hard.jpg": ("link", True, 0),
        "0.jpg": ("link", True, 0),
        "backed up.jpg": ("same bytes", False, 0),
        "linked to.jpg": ("same bytes", True, 0),
        "1.jpg": ("link", True, 0),
    }


@pytest.mark.parametrize("name", ["$RECYCLE.BIN", "$Recycle.Bin", "#recycle", "@eaDir", "@Recycle", ".Trash-1000"])
def test_a_bin_is_skipped_and_never_keeps_a_picture(advice, photos, folder, name):
    (bin := folder / name / "S-1-5").mkdir(parents=True)
    save_old(photo(2), bin / "deleted.jpg")
    photo(2).resize((105, 101)).save(folder / "small.jpg")
    assert list(photos.update(folder).skipped) == [str(bin.parent)] and len(photos) == 1
    found = advice(bin)  # as release 0.1 took it in
    assert (found["small.jpg"].kind, dropped(found)) == ("best", [])


@pytest.mark.filterwarnings("ignore:Not compared")
def test_a_secret_change_is_seen_where_the_dates_do_not_show_it(advice, folder, monkeypatch):
    """As on Windows."""
    for module in (duplicates, remembering, confirming):
        monkeypatch.setattr(module, "version_of", lambda facts: f"{facts.st_size} {facts.st_mtime_ns}")
    monkeypatch.setattr(confirming, "shows_every_change", lambda facts: False)
    for name, number in zip("abc", (2, 2, 3), strict=True):
        save_old(photo(number), folder / f"{name}.bmp")
    assert dropped(advice()) == ["b.bmp"]
    save_old(photo(3), folder / "a.bmp")
    assert (dropped(advice()), dropped(advice())) == ([], ["c.bmp"])


def test_nothing_is_dropped_for_a_file_that_is_gone_or_was_changed_in_secret(advice, photos, folder):
    for name in "abc":
        photo(2).save(folder / f"{name}.bmp")
    assert dropped(advice()) == ["b.bmp", "c.bmp"]
    before = (folder / "a.bmp").stat()
    photo(3).save(folder / "a.bmp")
    os.utime(folder / "a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert dropped(advice()) == ["c.bmp"]
    (folder / "b.bmp").unlink()
    with pytest.warns(UserWarning, match="1 of these pictures"):
        assert photos.duplicates() == []


def test_what_was_confirmed_is_remembered(advice, photos, folder, decoded):
    save_photos(folder, range(4))
    photo(2).crop((20, 20, 200, 190)).save(folder / "crop.jpg")
    photo(6).crop((20, 20, 200, 190)).save(folder / "early crop.jpg")
    first = advice()
    decoded.clear()
    os.chmod(folder / "2.jpg", 0o600)
    assert (advice(), decoded) == (first, [])

    save_photos(folder, [6])
    assert set(advice()) == {"2.jpg", "crop.jpg", "6.jpg", "early crop.jpg"}
    assert {"6.jpg", "early crop.jpg"} <= set(decoded) and "crop.jpg" not in decoded

    moved = folder.rename(folder.with_name("moved"))
    decoded.clear()
    assert (photos.update(moved).moved, len(photos.duplicates()), decoded) == (7, 2, [])


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda path: path.write_bytes(b"junk" * 999), lambda path: os.truncate(path, 9000)]
)
def test_the_memory_may_be_lost(advice, photos, folder, harm):
    photo(2).rotate(180).save(save_photos(folder, range(3)) / "turned.jpg")
    first = advice()
    harm(photos.path / "pictures.sqlite")
    assert advice() == first != {}


def test_what_an_older_release_remembered_is_not_believed(advice, photos, folder):
    save_old(photo(2), folder / "original.jpg")
    ImageOps.mirror(photo(2)).save(folder / "mirrored.jpg")
    first = advice()
    with closing(sqlite3.connect(photos.path / "pictures.sqlite")) as sql:
        sql.executescript("""UPDATE verdicts SET json = '[true, ["mirrored"], null]'; PRAGMA user_version = 3""")
    assert advice() == first and dropped(first) == []


def test_the_memory_is_as_private_as_the_collection(photos, folder):
    (photos.path / "collection.sqlite").chmod(0o600)
    photos.update(save_photos(folder, [2]))
    assert (photos.path / "pictures.sqlite").stat().st_mode & 0o777 == 0o600


def test_a_collection_that_cannot_be_written_is_left_alone(photos, folder, monkeypatch):
    photo(2).rotate(180).save(save_photos(folder, range(3)) / "turned.jpg")
    photos.update(folder)
    before = (photos.path / "pictures.sqlite").read_bytes()
    connect = remembering._connect  # root may write anywhere, so SQLite is told to refuse
    monkeypatch.setattr(remembering, "_connect", lambda address: connect(address.replace("mode=rwc", "mode=ro")))
    with pytest.warns(UserWarning, match="not remembered"):
        assert len(photos.duplicates()) == 1
    assert (photos.path / "pictures.sqlite").read_bytes() == before


def test_more_copies_than_a_picture_has_candidates(advice, folder):
    for quality in range(70, 95):
        photo(2).save(folder / f"{quality}.jpg", quality=quality)
    for number in range(300):
        shutil.copy(folder / "70.jpg", folder / f"70 ({number}).jpg")
    assert len(dropped(advice())) == 324
