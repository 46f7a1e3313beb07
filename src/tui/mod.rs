//! The screen of `kmem top`: a state and a key make a state, and a state and a report make a frame.

mod draw;
mod state;

pub use draw::Contents;
pub use state::{Action, State};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEvent, KeyEventKind};
use std::io;
use std::time::Duration;

/// Gives the terminal back when it is dropped, or on a panic.
pub struct Screen {
    terminal: DefaultTerminal,
    colour: bool,
}

impl Screen {
    pub fn take(colour: bool) -> io::Result<Screen> {
        ratatui::try_init().map(|terminal| Screen { terminal, colour })
    }

    pub fn draw(&mut self, state: &mut State, contents: &Contents) -> io::Result<()> {
        self.terminal.draw(|frame| draw::frame(frame, state, contents, self.colour)).map(drop)
    }

    /// `Some(None)` is a change that only needs a new frame, such as a resize.
    pub fn next_input(&self, timeout: Duration) -> io::Result<Option<Option<KeyEvent>>> {
        let key = |event| {
            if let Event::Key(key @ KeyEvent { kind: KeyEventKind::Press, .. }) = event { Some(key) } else { None }
        };
        event::poll(timeout)?.then(|| event::read().map(key)).transpose()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that has hung up cannot be restored, and need not be.
        let _ = self.terminal.show_cursor();
        let _ = ratatui::try_restore();
    }
}
