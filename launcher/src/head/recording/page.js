// Draws the two heat maps. A cell is a row, a column and an amount, and for traffic also a number of messages.
"use strict";
const SIDE = 768, MARGIN = 64, SHADES = 0.92;

/** @param {number} value @param {number} step @param {string[]} units @returns {string} */
function scaled(value, step, units) {
    const unit = Math.min(Math.max(Math.floor(Math.log(value) / Math.log(step)), 0), units.length - 1);
    return `${Number((value / step ** unit).toPrecision(3))} ${units[unit]}`;
}

for (const figure of document.querySelectorAll(".map")) {
    const isTraffic = figure.parentElement.id === "traffic";
    const [ranks, each, cells] = ["ranks", "each", "cells"].map((key) => JSON.parse(figure.dataset[key]));
    const [canvas, caption] = ["canvas", "figcaption"].map((name) => figure.querySelector(name));
    const count = Math.ceil(ranks / each), size = SIDE / count;
    const most = cells.reduce((most, cell) => Math.max(most, cell[2]), 0);
    const amount = (value) =>
        isTraffic ? scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]) : scaled(value * 1e9, 1000, ["ns", "µs", "ms", "s"]);

    canvas.width = canvas.height = SIDE + MARGIN;
    const pen = canvas.getContext("2d"), edge = (cell) => Math.round(cell * size), gap = count <= 32 ? 3 : 0;
    pen.fillStyle = "#f4f6f9";
    pen.fillRect(MARGIN, 0, SIDE, SIDE);
    pen.fillStyle = isTraffic ? "#1f4f8f" : "#b9420d";
    for (const [row, column, value] of cells) {
        // The square root keeps what is small beside the largest in sight.
        pen.globalAlpha = 1 - SHADES + SHADES * Math.sqrt(value / (most || 1));
        const [x, y] = [edge(column), edge(row)];
        pen.fillRect(MARGIN + x, y, edge(column + 1) - x - gap, edge(row + 1) - y - gap);
    }
    Object.assign(pen, { globalAlpha: 1, fillStyle: "#5d6878", font: "24px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
    for (let cell = 0; cell < count; cell += count <= 16 ? 1 : 2 ** Math.ceil(Math.log2(count / 8))) {
        pen.fillText(cell * each, MARGIN / 2, Math.max((cell + 0.5) * size, 12), MARGIN);
        pen.fillText(cell * each, MARGIN + (cell + 0.5) * size, SIDE + MARGIN / 2);
    }

    const name = (cell) => (each === 1 ? `rank ${cell}` : `ranks ${cell * each}–${Math.min(cell * each + each, ranks) - 1}`);
    const byPlace = new Map(cells.map((cell) => [cell[0] * count + cell[1], cell]));
    const legend = cells.length ? `The darkest cell has ${amount(most)}. Point at one for its figures.` : "There is none.";
    canvas.onmouseleave = () => (caption.textContent = legend);
    canvas.onmousemove = ({ offsetX, offsetY }) => {
        const scale = canvas.width / canvas.clientWidth;
        const [row, column] = [offsetY * scale, offsetX * scale - MARGIN].map((at) => Math.floor(at / size));
        const [, , value = 0, messages = 0] = byPlace.get(row * count + column) ?? [];
        const figures = isTraffic
            ? `to ${name(column)}: ${amount(value)} in ${messages} messages`
            : `waited ${amount(value)} for ${name(column)}`;
        caption.textContent = column < 0 || Math.max(row, column) >= count ? legend : `${name(row)} ${figures}`;
    };
    caption.textContent = legend;
}
