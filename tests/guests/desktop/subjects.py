"""Asks a running Thunderbird, over Marionette, to read a folder and log its subjects."""

import json
import socket

SCRIPT = """
const { MailServices } = ChromeUtils.importESModule("resource:///modules/MailServices.sys.mjs");
const folder = MailServices.accounts.localFoldersServer.rootFolder.getChildNamed("Letters");
folder.QueryInterface(Ci.nsIMsgLocalMailFolder).parseFolder(null, {
  OnStartRunningUrl() {},
  OnStopRunningUrl() {
    dump(`RESULT ${[...folder.messages].map(one => one.mime2DecodedSubject).join()}\\n`);
  },
});
"""
stream = socket.create_connection(("127.0.0.1", 2828)).makefile("rwb")


def receive():
    size = b"".join(iter(lambda: stream.read(1) or b":", b":"))
    return json.loads(stream.read(int(size)))


def ask(command, **parameters):
    message = json.dumps([0, 1, command, parameters])
    stream.write(f"{len(message)}:{message}".encode())
    stream.flush()
    if error := receive()[2]:
        raise SystemExit(error)


receive()
ask("WebDriver:NewSession")
ask("Marionette:SetContext", value="chrome")
ask("WebDriver:ExecuteScript", script=SCRIPT, args=[])
