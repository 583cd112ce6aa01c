// Pictures in texts.
const INLINE_PICTURE = /data:image\/(?:png|jpeg|gif|webp);base64,[\w+/=]+|(?<=")(iVBORw0KGgo|\/9j\/)[\w+/=]{40,}/g;
const PICTURE_FILE = /(?<=^|")(?!\w+:\/\/)[^"\n]{1,400}\.(?:png|jpe?g|gif|webp)(?="|$)/gi;

/** Shows the images that a text holds, and the project's image files that it names. No other address is ever loaded. */
function addPictures(box, about) {
  const whole = box.textContent;
  const inline = Array.from(whole.matchAll(INLINE_PICTURE), ([found, bare]) => (bare ? `data:image/${bare === "/9j/" ? "jpeg" : "png"};base64,${found}` : found));
  if (inline.length) box.textContent = whole.replace(INLINE_PICTURE, (found) => `[a picture of ${plural(found.length, "character")}]`);
  const files = about ? Array.from(box.textContent.matchAll(PICTURE_FILE), ([name]) => link("api/picture", { ...about, name })) : [];
  for (const src of [...inline, ...files].slice(0, 50)) {
    const picture = Object.assign(make("img.picture"), { src, alt: "A picture in this text" });
    picture.addEventListener("error", () => picture.remove());
    box.append(picture);
  }
}
