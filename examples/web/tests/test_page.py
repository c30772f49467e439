"""Drives the page that `cargo xtask web` has built, in headless Chromium. Its WebGPU is SwiftShader."""

import base64
import functools
import http.server
import importlib.metadata
import os
import shutil
import threading
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from playwright.sync_api import expect, sync_playwright

SITE = Path(__file__).parents[3] / "target/web"
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
MODEL_FILES = [("timm/resnet18.a1_in1k", "model.safetensors"), ("microsoft/resnet-50", "config.json")]
# A cup of espresso, which Rachel Michetti has given to the public domain.
PHOTO = Path(importlib.metadata.distribution("scikit-image").locate_file("skimage/data/coffee.png"))

pytestmark = pytest.mark.skipif(
    not CHROMIUM and "POLYOP_TESTS_MUST_RUN" not in os.environ,
    reason="chromium is not on the PATH, and CHROMIUM does not name it",
)


@pytest.fixture(scope="module")
def site():
    """Serves the page, and under /hub the files that it wants from the Hugging Face Hub."""
    files = {f"/hub/{model}/resolve/main/{name}": hf_hub_download(model, name) for model, name in MODEL_FILES}

    class Handler(http.server.SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return files.get(path) or super().translate_path(path)

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=SITE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def visit(site):
    """Opens the page in a new browser with some flags."""
    assert CHROMIUM, "chromium is not on the PATH, and CHROMIUM does not name it"
    with sync_playwright() as playwright:

        def visit(flags, hub="hub"):
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
            page = browser.new_page(viewport={"width": 860, "height": 700})
            page.on("console", lambda message: print("console:", message.text))
            page.goto(f"{site}/?hub={site}/{hub}")
            return page

        yield visit


@pytest.fixture(scope="module")
def page(visit):
    page = visit(WEBGPU)
    assert status(page) == "Ready."
    return page


def status(page):
    """What the page says once it has done its work."""
    expect(page.locator("#progress")).to_be_hidden(timeout=1_200_000)
    return page.inner_text("#status")


def drop(page, name, contents):
    script = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(text), (it) => it.charCodeAt(0))], name));
        document.getElementById("drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(script, [name, base64.b64encode(contents).decode()])


def choose(page, device):
    page.check(f"[value={device}]")
    assert status(page) == "Ready."


def test_every_shader_passes_chromiums_validation(page):
    script = """async () => {
        const polyop = await import("./polyop_web.js");
        await polyop.default();
        const adapter = await navigator.gpu.requestAdapter();
        const device = await adapter.requestDevice();
        const complaints = async (code) => {
            device.pushErrorScope("validation");
            const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
            await device.popErrorScope();
            const lines = code.split("\\n");
            return messages.map((it) => `${it.type}: ${it.message}: ${lines[it.lineNum - 1]}`).join("\\n");
        };
        const all = [];
        for (const code of polyop.shaderSources()) all.push(await complaints(code));
        return all;
    }"""
    complaints = page.evaluate(script)
    print(f"{len(complaints)} shaders")
    assert len(complaints) > 500
    assert not any(complaints), "\n\n".join(sorted(set(complaints)))


@pytest.mark.parametrize(("device", "cases"), [("simd128", 12), ("wgpu", 1)])
def test_conformance_passes(page, device, cases):
    choose(page, device)
    page.fill("#cases", str(cases * int(os.environ.get("POLYOP_WEB_REPEATS", 1))))
    page.click("#verify")
    assert status(page) == "Ready."
    print(page.inner_text("caption"))
    assert page.locator("td.failed").all_inner_texts() == []
    assert page.locator("td.passed").count() > 10


def test_a_dropped_photo_gets_its_label_on_every_device(page):
    choose(page, "simd128")
    drop(page, PHOTO.name, PHOTO.read_bytes())
    assert status(page) == "Ready."
    probabilities = []
    for device in ["fallback", "simd128", "wgpu"]:
        choose(page, device)
        print(page.inner_text("#time"))
        assert page.inner_text("#labels span") == "espresso"
        probabilities.append(float(page.get_attribute("#labels data", "value")))
    assert max(probabilities) - min(probabilities) < 1e-4
    page.screenshot(path=SITE.with_suffix(".png"), full_page=True)

    drop(page, "notes.txt", b"no picture")
    assert status(page) == "notes.txt is no picture that this browser can read."


def test_without_webgpu_it_says_so_and_the_cpu_works(visit):
    page = visit(["--disable-gpu"])
    assert status(page) == "Ready."
    assert "has no WebGPU" in page.inner_text("#gpu-note") and page.is_disabled("#gpu")
    page.set_input_files("#file", PHOTO)
    assert status(page) == "Ready."
    assert page.inner_text("#labels span") == "espresso"


def test_a_failed_download_is_named(visit):
    assert "/nowhere/microsoft/resnet-50/resolve/main/config.json can't be" in status(visit([], "nowhere"))
