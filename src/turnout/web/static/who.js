// The name under "Deciding as" is kept in a cookie, so that every tab and every form has it.
const by = document.querySelector("#by"); // there is none behind a sign-in proxy
if (by) {
  const tabs = new BroadcastChannel("name");
  tabs.onmessage = ({ data }) => (by.value = data);
  by.oninput = () => {
    document.cookie = `turnout_name=${encodeURIComponent(by.value)}; path=/; max-age=31536000; samesite=strict`;
    tabs.postMessage(by.value);
  };
}
